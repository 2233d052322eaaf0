"use strict";
// Draws the page of `marquet inspect --html`. Names come from the model, so they only ever become text nodes.

const byId = (id) => document.getElementById(id);
const { report, trace, limits } = JSON.parse(byId("data").textContent);
const ROW = 24, LANE = 10, MOST_LANES = 16;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}
function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
const line = (text, className = "") => element("p", className, text);
const heading = (text) => element("h2", "", text);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const shapeText = (shape) => (shape ? `[${shape.map((extent) => extent ?? "?").join(", ")}]` : "of any shape");
function scaled(count, unit) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

// All segments' kernels in the order in which they run, each with its buffers, its neighbours and its time.
function gatherKernels() {
  const all = [];
  for (const segment of report.segments) {
    for (const buffer of segment.buffers) buffer.values = [];
    for (const value of segment.values) segment.buffers[value.buffer].values.push(value);
    for (const kernel of segment.kernels) {
      Object.assign(kernel, { segment, number: all.length, time: 0, calls: 0, readers: [] });
      all.push(kernel);
      kernel.after = kernel.after.map((number) => segment.kernels[number]);
      for (const earlier of kernel.after) earlier.readers.push(kernel);
      for (const role of ["reads", "writes"]) kernel[role] = kernel[role].map((number) => segment.buffers[number]);
      kernel.buffers = [...kernel.reads, ...kernel.writes];
      for (const buffer of kernel.buffers) {
        buffer.first ??= kernel.number;
        buffer.last = kernel.number;
      }
    }
  }
  for (const { args, dur } of trace.traceEvents) {
    const kernel = report.segments[args.segment]?.kernels[args.kernel];
    if (kernel) Object.assign(kernel, { time: kernel.time + dur, calls: kernel.calls + 1 });
  }
  return all;
}
const kernels = gatherKernels();
const totalTime = kernels.reduce((sum, kernel) => sum + kernel.time, 0);
const floorOf = (kernel) =>
  1e6 * kernel.calls * Math.max(kernel.operations / limits.operations, kernel.buffer_bytes / limits.bytes);
const titleOf = (kernel) => `#${kernel.number} ${kernel.nodes[0] ?? kernel.kind}`;

function drawHeader() {
  document.title = byId("title").textContent = report.model;
  byId("device").textContent =
    `${report.device} (${report.device_description}), precision ${report.precision}. Limits, as measured on a ` +
    `large product and a large copy: ${scaled(limits.operations, "FLOP/s")} and ${scaled(limits.bytes, "B/s")}.`;
  const totals = {
    "in kernels": `${(totalTime / 1000).toPrecision(3)} ms`,
    launches: report.launches,
    copied: scaled(report.copied_bytes, "B"),
    arena: scaled(report.arena_bytes, "B"),
    weights: scaled(report.weight_bytes, "B"),
    "to compile": `${report.compile_s.toFixed(2)} s`,
  };
  for (const [name, value] of Object.entries(totals)) {
    byId("totals").append(element("span", "", element("b", "", value), name));
  }
}

function drawRows() {
  const slowest = largest(kernels.map((kernel) => kernel.time));
  for (const kernel of kernels) {
    const bar = element("div", "bar", element("div", ""));
    bar.style.width = `${(100 * kernel.time) / slowest}%`;
    bar.firstChild.style.width = `${Math.min(100, (100 * floorOf(kernel)) / kernel.time)}%`;
    const hasView = kernel.writes.some((buffer) => buffer.values.some((value) => value.is_view));
    kernel.row = element("div", "row",
      element("span", "faint", kernel.number),
      element("span", "", kernel.kind),
      element("span", "", kernel.nodes.join(", ")),
      element("span", "faint", shapeText(kernel.shape)),
      kernel.copy_reason ? element("span", "copy", "copy") : element("span", "faint", hasView ? "view" : ""),
      element("span", "", kernel.calls ? kernel.time.toFixed(1) : ""),
      bar);
    kernel.row.onclick = () => choose(kernel);
    byId("rows").append(kernel.row);
  }
}

// A result keeps its lane until its last reader, like a branch in a history graph.
const x = (kernel) => 16 + LANE * (kernel.lane % MOST_LANES);
const y = (kernel) => ROW * (kernel.number + 0.5);
const edge = (from, to) => `M${x(from)} ${y(from)}V${y(to) - ROW / 2}Q${x(from)} ${y(to)} ${x(to)} ${y(to)}`;
const edgesInto = (kernel) => kernel.after.map((earlier) => edge(earlier, kernel)).join("");

function drawGraph() {
  const busyUntil = [];
  for (const kernel of kernels) {
    const free = busyUntil.findIndex((end) => end <= kernel.number);
    kernel.lane = free < 0 ? busyUntil.length : free;
    busyUntil[kernel.lane] = kernel.readers.at(-1)?.number ?? kernel.number;
  }
  const width = 16 + LANE * Math.min(busyUntil.length, MOST_LANES);
  document.body.style.setProperty("--lanes", `${width}px`);
  setAttributes(byId("graph"), { width, height: ROW * kernels.length });
  byId("edges").setAttribute("d", kernels.map(edgesInto).join(""));
  byId("dots").setAttribute("d", kernels.map((kernel) => `M${x(kernel)} ${y(kernel)}h0`).join(""));
}

function drawArena() {
  const arena = byId("arena");
  const buffers = report.segments.flatMap((segment) => segment.buffers);
  const placed = buffers.filter((buffer) => buffer.arena_offset !== null && buffer.first !== undefined);
  const top = largest(placed.map((buffer) => buffer.arena_offset + buffer.bytes));
  for (const buffer of placed) {
    buffer.block = setAttributes(document.createElementNS(arena.namespaceURI, "rect"), {
      x: buffer.first,
      width: buffer.last - buffer.first + 1,
      y: (100 * (top - buffer.arena_offset - buffer.bytes)) / top,
      height: (100 * buffer.bytes) / top,
    });
    byId("blocks").append(buffer.block);
  }
  arena.setAttribute("viewBox", `0 0 ${kernels.length} 100`);
  arena.onclick = (event) => {
    const { left, width } = arena.getBoundingClientRect();
    choose(kernels[Math.floor(((event.clientX - left) / width) * kernels.length)]);
  };
}

function linkTo(kernel, text = titleOf(kernel)) {
  return Object.assign(element("button", "", text), { onclick: () => choose(kernel) });
}

function drawOverview() {
  const slowest = [...kernels].sort((a, b) => b.time - a.time).slice(0, 8);
  const share = (kernel) => `${((100 * kernel.time) / totalTime).toFixed(1)}%`;
  const portLines = (ports) => ports.map((port) => line(`${port.name}: ${port.dtype} ${shapeText(port.shape)}`));
  byId("overview").append(
    heading("Slowest kernels"), ...slowest.map((kernel) => linkTo(kernel, `${share(kernel)} ${titleOf(kernel)}`)),
    heading("Inputs"), ...portLines(report.inputs.filter((port) => !port.has_default)),
    heading("Outputs"), ...portLines(report.outputs));
  if (report.host_nodes.length) byId("overview").append(heading("On the host"), line(report.host_nodes.join(", ")));
}

function describeBuffer(buffer) {
  const place = buffer.arena_offset === null ? "" : ` at offset ${buffer.arena_offset}`;
  const values = buffer.values.map((value) =>
    line(`${value.is_view ? "view " : ""}${value.name} ${shapeText(value.shape)} at ${value.layout}`, "faint"));
  return [line(`${buffer.role}, ${buffer.dtype}, ${scaled(buffer.bytes, "B")}${place}`), ...values];
}

function describe(kernel) {
  const { segment, time, calls } = kernel;
  const rate = (amount, unit, limit) => {
    const reached = (1e6 * amount * calls) / time;
    return line(`${scaled(reached, unit)}, ${((100 * reached) / limit).toFixed(0)}% of the limit`);
  };
  const section = (title, items) => (items.length ? [heading(title), ...items] : []);
  return [
    heading(`#${kernel.number}: ${kernel.kind} ${shapeText(kernel.shape)}`),
    line(`On ${segment.device}${segment.reason && `, because ${segment.reason}`}${kernel.schedule && `: ${kernel.schedule}`}`),
    kernel.copy_reason && line(`Only copies, because ${kernel.copy_reason}`, "copy"),
    line(calls ? `${time.toFixed(1)} µs${calls > 1 ? ` in ${calls} calls` : ""}` : "Not timed on its own"),
    time > 0 && kernel.operations > 0 && rate(kernel.operations, "FLOP/s", limits.operations),
    time > 0 && rate(kernel.buffer_bytes, "B/s of buffers", limits.bytes),
    ...section("Nodes in the file", kernel.nodes.map((name) => line(name))),
    ...section("Reads", kernel.reads.flatMap(describeBuffer)),
    ...section("Writes", kernel.writes.flatMap(describeBuffer)),
    ...section("After", kernel.after.map((other) => linkTo(other))),
    ...section("Read by", kernel.readers.map((other) => linkTo(other))),
  ].filter(Boolean);
}

let chosen = null;
function choose(kernel) {
  if (!kernel) return;
  for (const node of document.querySelectorAll(".chosen")) node.classList.remove("chosen");
  chosen = kernel;
  for (const node of [kernel.row, ...kernel.buffers.map((buffer) => buffer.block)]) node?.classList.add("chosen");
  kernel.row.scrollIntoView({ block: "nearest" });
  byId("links").setAttribute("d", edgesInto(kernel) + kernel.readers.map((reader) => edge(kernel, reader)).join(""));
  setAttributes(byId("cursor"), { x1: kernel.number + 0.5, x2: kernel.number + 0.5, y1: 0, y2: 100 });
  byId("details").replaceChildren(...describe(kernel));
}

function listenForKeys() {
  let matches = kernels;
  byId("search").oninput = ({ target }) => {
    const wanted = target.value.toLowerCase();
    const wordsOf = (kernel) => [kernel.kind, kernel.copy_reason && "copy", ...kernel.nodes];
    matches = kernels.filter((kernel) => wordsOf(kernel).some((word) => word.toLowerCase().includes(wanted)));
    const found = new Set(matches);
    for (const kernel of kernels) kernel.row.classList.toggle("dim", !found.has(kernel));
    byId("matches").textContent = wanted && `${matches.length} found`;
    choose(matches[0]);
  };
  document.onkeydown = (event) => {
    if (event.key === "Enter" && event.target === byId("search")) {
      choose(matches.find((kernel) => kernel.number > chosen.number) ?? matches[0]);
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      choose(kernels[chosen.number + (event.key === "ArrowDown" ? 1 : -1)]);
    }
  };
}

drawHeader();
drawRows();
drawGraph();
drawArena();
drawOverview();
listenForKeys();
choose(kernels[0]);
