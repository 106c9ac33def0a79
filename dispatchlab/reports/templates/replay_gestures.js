// Mouse, touch and keyboard input on the map. The plain wheel and one finger are left to scroll the page.
const ZOOM_STEP = 1.6;
const DRAG_THRESHOLD_PX = 4;
const PICK_RADIUS_PX = { mouse: 12, touch: 24 };
const ARROW_STEPS_PX = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

// `actions` has pan(right, down), zoom(factor, x, y), hover(target), select(target) and isFollowing().
// A target is a screen point with a radius, or null.
function attachGestures(canvas, actions) {
  function toCanvasPoint({ clientX, clientY }) {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  attachPointerGestures(canvas, actions, toCanvasPoint);
  attachPinchGesture(canvas, actions, toCanvasPoint);
  attachKeys(canvas, actions);
  // A pinch on a touchpad also arrives as a wheel event with ctrlKey.
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { x, y } = toCanvasPoint(event);
    actions.zoom(Math.exp(-Math.min(Math.max(event.deltaY, -25), 25) / 100), x, y);
  }, { passive: false });
}

function attachPointerGestures(canvas, actions, toCanvasPoint) {
  let dragPoint = null;
  let hasDragged = false;
  let radius = PICK_RADIUS_PX.mouse;
  canvas.addEventListener("pointerdown", (event) => {
    hasDragged = false;
    radius = PICK_RADIUS_PX[event.pointerType] ?? PICK_RADIUS_PX.mouse;
    if (event.pointerType === "touch" || event.button) return;
    dragPoint = toCanvasPoint(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (event.pointerType === "touch") return;
    const point = toCanvasPoint(event);
    if (!dragPoint) return actions.hover({ ...point, radius: PICK_RADIUS_PX.mouse });
    hasDragged ||= Math.hypot(point.x - dragPoint.x, point.y - dragPoint.y) > DRAG_THRESHOLD_PX;
    if (!hasDragged) return;
    actions.hover(null);
    actions.pan(point.x - dragPoint.x, point.y - dragPoint.y);
    dragPoint = point;
  });
  canvas.addEventListener("lostpointercapture", () => { dragPoint = null; });
  canvas.addEventListener("pointerleave", () => actions.hover(null));
  canvas.addEventListener("click", (event) => {
    if (hasDragged) return;
    const target = { ...toCanvasPoint(event), radius };
    actions.hover(target); // A touch screen has no other way to show a tooltip.
    actions.select(target);
  });
}

function attachPinchGesture(canvas, actions, toCanvasPoint) {
  let previous = null;
  function handleTouches(event) {
    if (event.targetTouches.length !== 2) {
      previous = null;
      return;
    }
    if (event.cancelable) event.preventDefault();
    const [first, second] = [...event.targetTouches].map(toCanvasPoint);
    const x = (first.x + second.x) / 2;
    const y = (first.y + second.y) / 2;
    const spread = Math.max(1, Math.hypot(first.x - second.x, first.y - second.y));
    if (previous) {
      actions.zoom(spread / previous.spread, previous.x, previous.y);
      if (!actions.isFollowing()) actions.pan(x - previous.x, y - previous.y);
    }
    previous = { x, y, spread };
  }

  for (const type of ["touchstart", "touchmove", "touchend", "touchcancel"]) {
    canvas.addEventListener(type, handleTouches, { passive: false });
  }
}

function attachKeys(canvas, actions) {
  canvas.addEventListener("keydown", (event) => {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ARROW_STEPS_PX) actions.pan(...ARROW_STEPS_PX[key]);
    else if (key === "+" || key === "=") actions.zoom(ZOOM_STEP);
    else if (key === "-") actions.zoom(1 / ZOOM_STEP);
    else if (key === "Enter") actions.select({ x: canvas.clientWidth / 2, y: canvas.clientHeight / 2, radius: Infinity });
    else if (key === "Escape") actions.select(null);
    else return;
    event.preventDefault();
  });
}
