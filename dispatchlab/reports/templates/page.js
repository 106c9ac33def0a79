// Shows the value nearest to the pointer on a chart, on hover or on a tap, or the next one on an arrow key.
(() => {
  const tooltip = Object.assign(document.createElement("div"), { className: "tooltip", role: "status" });
  const marker = document.createElement("div");
  const pointsByPicture = new WeakMap();
  let shownIndex = -1;

  /** Returns the [x, y, text] points of `picture`. A coordinate is a percentage, or null for a whole axis. */
  function getPoints(picture) {
    if (!pointsByPicture.has(picture)) pointsByPicture.set(picture, JSON.parse(picture.dataset.tooltips));
    return pointsByPicture.get(picture);
  }

  function findNearestIndex(picture, { clientX, clientY }) {
    const { left, top, width, height } = picture.getBoundingClientRect();
    const distances = getPoints(picture).map(([x, y]) =>
      Math.hypot(
        x === null ? 0 : left + (width * x) / 100 - clientX,
        y === null ? 0 : top + (height * y) / 100 - clientY,
      ),
    );
    return distances.indexOf(Math.min(...distances));
  }

  function showTooltip(picture, index) {
    const [x, y, text] = getPoints(picture)[index];
    shownIndex = index;
    tooltip.textContent = text;
    marker.className = y === null ? "marker vertical" : "marker";
    marker.style.left = `${x ?? 50}%`;
    marker.style.top = `${y ?? 0}%`;
    if (tooltip.parentNode !== picture) picture.append(marker, tooltip);
    const centredLeft = marker.offsetLeft - tooltip.offsetWidth / 2;
    tooltip.style.left = `${Math.max(0, Math.min(centredLeft, picture.clientWidth - tooltip.offsetWidth))}px`;
    tooltip.style.top = `${marker.offsetTop - tooltip.offsetHeight - (y === null ? 0 : 12)}px`;
  }

  function hideTooltip() {
    tooltip.remove();
    marker.remove();
  }

  function handlePointer(event) {
    const picture = event.target.closest?.("[data-tooltips]");
    if (picture) showTooltip(picture, findNearestIndex(picture, event));
    else hideTooltip();
  }

  function handleKey(event) {
    const picture = event.target.closest?.("[data-tooltips]");
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!picture || !step) return hideTooltip();
    const count = getPoints(picture).length;
    showTooltip(picture, tooltip.parentNode === picture ? (shownIndex + step + count) % count : 0);
  }

  document.addEventListener("pointermove", handlePointer);
  document.addEventListener("pointerdown", handlePointer);
  document.addEventListener("keydown", handleKey);
})();
