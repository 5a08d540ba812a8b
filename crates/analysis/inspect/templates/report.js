// Draws the timeline. Text from the box reaches the page only through textContent and fillText.
"use strict";

const LANE = 24, AXIS = 20, MOST_LANES = 24, MOST_ROWS = 300;
/** The narrowest view, in microseconds. */
const NARROWEST = 50;

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const processes = data.processes.map(([began, ended, name]) => ({ began, ended, name }));
const entries = data.entries.map(([event, time, place, kind, text]) => ({ event, time, process: processes[place], kind, text }));
const canvas = byId("chart"), whole = Math.max(data.duration * 1.01, NARROWEST);
const hiddenKinds = new Set(), colours = new Map();
let start = 0, span = whole, matching = entries, isDue = false;

/** Gives each process the first lane that is free, or else the one that will be free soonest. */
function assignLanes() {
  const busyUntil = [];
  for (const process of processes) {
    let lane = busyUntil.findIndex(time => time < process.began);
    if (lane < 0) lane = busyUntil.length < MOST_LANES ? busyUntil.length : busyUntil.indexOf(Math.min(...busyUntil));
    busyUntil[lane] = Math.max(busyUntil[lane] ?? 0, process.ended);
    process.lane = lane;
  }
  return Math.max(busyUntil.length, 1);
}
const height = AXIS + LANE * assignLanes() + 6;

function add(parent, tag, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

/** Cut short and not rounded, as `cordon timeline` does. */
const seconds = (time, digits = 3) => (time / 1e6).toFixed(6).slice(0, digits - 6 - (digits === 0) || undefined);
const xOf = time => (time - start) / span * canvas.clientWidth;
const inView = () => matching.filter(({ time }) => start <= time && time <= start + span);

function draw(visible) {
  const width = canvas.clientWidth, pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const colour = name => style.getPropertyValue(name);
  canvas.style.height = `${height}px`;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${colour("--mono")}`;

  const rough = span / 8, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  for (let tick = 0; tick <= 8; tick++) {
    const time = (Math.ceil(start / step) + tick) * step;
    pen.fillStyle = colour("--rule");
    pen.fillRect(xOf(time), 0, 1, height);
    pen.fillStyle = colour("--faint");
    pen.fillText(`${seconds(time, Math.max(0, 6 - Math.floor(Math.log10(step))))} s`, xOf(time) + 4, 13);
  }

  const [bar, ink, letter] = [colour("--rule"), colour("--ink"), pen.measureText("m").width];
  for (const { began, ended, name, lane } of processes) {
    const left = Math.max(xOf(began), 0), right = Math.min(xOf(ended), width), top = AXIS + lane * LANE;
    if (right < left) continue;
    pen.fillStyle = bar;
    pen.fillRect(left, top, Math.max(right - left, 1), LANE - 3);
    pen.fillStyle = ink;
    if (right - left > 5 * letter) pen.fillText(name.slice(0, (right - left - 6) / letter), left + 4, top + 11);
  }

  const tones = new Map([...colours].map(([kind, label]) => [kind, getComputedStyle(label).color]));
  for (const { time, process, kind } of visible) {
    pen.fillStyle = tones.get(kind);
    if (kind === "alarm") pen.fillRect(xOf(time) - 1, 0, 2, height);
    else pen.fillRect(xOf(time) - 1, AXIS + process.lane * LANE + 14, 3, 7);
  }
}

function list(visible) {
  const rows = document.createDocumentFragment();
  for (const { event, time, process, kind, text } of visible.slice(0, MOST_ROWS)) {
    const row = Object.assign(add(rows, "tr"), { className: kind });
    for (const cell of [event, seconds(time), process.name, text]) add(row, "td", cell).title = cell;
  }
  byId("entries").replaceChildren(rows);
  byId("shown").textContent = [
    `${visible.length} entries from ${seconds(start)} s to ${seconds(start + span)} s`,
    visible.length > MOST_ROWS ? `, of which the first ${MOST_ROWS} are listed.` : ".",
    entries.length < data.total ? ` The page has a sample of ${entries.length} of the run's ${data.total}.` : "",
  ].join("");
}

/** Shows the view once, however many changes come before the next frame. */
function refresh() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    const visible = inView();
    draw(visible);
    list(visible);
  });
}

function moveTo(time) {
  start = Math.min(Math.max(time, 0), whole - span);
  refresh();
}

/** Keeps the time at `pivot`, from 0 at the left to 1 at the right, where it is. */
function zoom(factor, pivot = 0.5) {
  const fixed = start + span * pivot;
  span = Math.min(Math.max(span / factor, NARROWEST), whole);
  moveTo(fixed - span * pivot);
}

function filter() {
  const words = byId("search").value.toLowerCase();
  const has = text => text.toLowerCase().includes(words);
  matching = entries.filter(({ kind, text, process }) => !hiddenKinds.has(kind) && (has(text) || has(process.name)));
  refresh();
}

for (const kind of new Set(entries.map(entry => entry.kind))) {
  const label = Object.assign(add(byId("kinds"), "label"), { className: kind });
  Object.assign(add(label, "input"), { type: "checkbox", checked: true }).onchange = ({ target }) => {
    hiddenKinds[target.checked ? "delete" : "add"](kind);
    filter();
  };
  label.append(kind);
  colours.set(kind, label);
}

byId("search").oninput = filter;
byId("zoom-in").onclick = () => zoom(2);
byId("zoom-out").onclick = () => zoom(1 / 2);
byId("zoom-all").onclick = () => zoom(0);
canvas.ondblclick = event => zoom(event.shiftKey ? 1 / 3 : 3, event.offsetX / canvas.clientWidth);
canvas.onwheel = event => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(2 ** (-event.deltaY / 200), event.offsetX / canvas.clientWidth);
};
canvas.onkeydown = ({ key }) => {
  if (key === "+" || key === "-") zoom(key === "+" ? 2 : 1 / 2);
  if (key === "ArrowLeft" || key === "ArrowRight") moveTo(start + span / (key === "ArrowLeft" ? -4 : 4));
};
canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = event => {
  if (event.buttons) return moveTo(start - event.movementX / canvas.clientWidth * span);
  const lane = Math.floor((event.offsetY - AXIS) / LANE), isNear = time => Math.abs(xOf(time) - event.offsetX) < 4;
  const entry = matching.find(({ process, time }) => process.lane === lane && isNear(time));
  const process = processes.find(it => it.lane === lane && xOf(it.began) <= event.offsetX && event.offsetX <= xOf(it.ended));
  canvas.title = entry ? `${entry.process.name}\n${entry.text}` : process?.name ?? "";
};
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = refresh;
refresh();
