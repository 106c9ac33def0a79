// Returns the layout faults of the current page, as a list of messages.
() => {
  const MIN_FONT_PX = 11;
  const faults = [];
  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) faults.push(`The page is ${scrollWidth} px wide.`);
  for (const container of document.querySelectorAll(".scroll, .tree")) {
    if (container.scrollWidth > container.clientWidth) faults.push(`Clipped: ${container.innerText.slice(0, 60)}`);
  }

  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const parent = node.parentElement;
    range.selectNode(node);
    if (!node.data.trim() || !range.getClientRects().length) continue;
    const card = parent.closest(".cards > div") ?? document.body;
    if (range.getBoundingClientRect().left < card.getBoundingClientRect().left) faults.push(`Displaced: ${node.data}`);
    const matrix = parent.getScreenCTM?.() ?? { a: 1, b: 0 };
    const fontPx = parseFloat(getComputedStyle(parent).fontSize) * Math.hypot(matrix.a, matrix.b);
    if (fontPx < MIN_FONT_PX) faults.push(`${fontPx} px: ${node.data}`);
    for (const match of node.data.matchAll(/(?<!\S)[+-]?\d[\d,.:]*%?/g)) {
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      if (range.getClientRects().length > 1) faults.push(`Broken across lines: ${match[0]}`);
    }
  }

  for (const svg of document.querySelectorAll(".picture svg")) {
    const bounds = svg.getBoundingClientRect();
    const boxes = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
    for (const [text, box] of boxes) {
      if (box.left < bounds.left - 1 || box.right > bounds.right + 1) faults.push(`Outside its chart: ${text}`);
    }
  }
  return faults;
}
