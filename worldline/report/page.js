"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const [ID, KIND, TICK, ROLE, PEER, CAUSE, TEXT] = [0, 1, 2, 3, 4, 5, 6];
const ROW = 20, LANE = 30, GUTTER = 64, ROWS_IN_PAGE = 60, ITEMS_IN_LIST = 40;
const FONT = "650 12.5px system-ui, sans-serif";

// Children are appended as nodes or as text, never parsed, so a name cannot become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
}
const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const list = (tag, items) => el(tag, {}, items.map(item => el("li", {}, item)));
const card = (title, ...children) => el("section", {class: "card"}, el("h3", {}, title), ...children);
const tall = (label, child) => el("div", {class: "tall", tabindex: 0, role: "group", "aria-label": label}, child);
const on = (node, event, listener) => { node.addEventListener(event, listener); return node; };
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), {font: FONT});
const widthOf = text => ruler.measureText(text).width;

// The address holds all that the controls set, so Back and a reload show the same page.
const address = () => new URLSearchParams(location.hash.slice(1));
function remember(changes, isNewPage) {
  const settings = isNewPage ? new URLSearchParams() : address();
  for (const [name, value] of Object.entries(changes)) settings.set(name, value);
  history[isNewPage ? "pushState" : "replaceState"](null, "", `#${settings}`);
}

// Gives each event a row, such that a tick starts on the same row in both worlds.
function layOut(worlds, isShown) {
  const heights = new Map(), shown = worlds.map(world => world.events.filter(isShown));
  for (const events of shown) {
    const counts = new Map();
    for (const event of events) counts.set(event[TICK], (counts.get(event[TICK]) || 0) + 1);
    for (const [tick, count] of counts) heights.set(tick, Math.max(count, heights.get(tick) || 0));
  }
  const firstRow = new Map();
  let rows = 0;
  for (const tick of [...heights.keys()].sort((a, b) => a - b)) {
    firstRow.set(tick, rows);
    rows += heights.get(tick);
  }
  const sides = shown.map(events => {
    const rowOf = new Map();
    let tick = null, row = 0;
    for (const event of events) {
      row = event[TICK] === tick ? row + 1 : firstRow.get(event[TICK]);
      tick = event[TICK];
      rowOf.set(event[ID], row);
    }
    return {events, rowOf};
  });
  return {sides, rows};
}

function arrow(x1, y1, x2, y2, isLost) {
  const turn = Math.atan2(y2 - y1, x2 - x1) * 180 / Math.PI;
  return [
    svg("line", {x1, y1, x2, y2, class: isLost ? "arrow lost" : "arrow"}),
    svg("path", {d: "M-3 0l-8 -4v8z", class: "head", transform: `translate(${x2} ${y2}) rotate(${turn})`}),
  ];
}

function lanes(roles, visible, side, first, count, current) {
  const widest = Math.max(0, ...visible.map(lane => widthOf(roles[lane])));
  const top = 24 + widest * Math.sin(40 * Math.PI / 180), height = top + count * ROW + 6;
  const x = lane => GUTTER + LANE * visible.indexOf(lane), labels = GUTTER + LANE * visible.length;
  const y = row => top + (Math.max(row, first - 0.5) - first) * ROW + ROW / 2;
  const shown = side.events.filter(e => side.rowOf.get(e[ID]) >= first && side.rowOf.get(e[ID]) < first + count);
  const isFault = event => event[KIND] === "fault" || event[KIND] === "drop";
  const label = event => (isFault(event) ? "✕ " : "") + event[TEXT];
  const width = labels + 16 + Math.max(widest, ...shown.map(event => widthOf(label(event))));
  const picture = svg("svg", {height, role: "img", "aria-label": "Messages between roles", style: `width:100%;min-width:${width}px`});
  if (shown.some(event => event[ID] === current)) {
    picture.append(svg("rect", {x: 0, y: y(side.rowOf.get(current)) - ROW / 2, width: "100%", height: ROW, class: "now"}));
  }
  for (const lane of visible) picture.append(
    svg("line", {x1: x(lane), x2: x(lane), y1: top, y2: height, class: "lane"}),
    svg("text", {transform: `translate(${x(lane)} ${top - 5}) rotate(-40)`}, roles[lane]));
  let previous = null;
  for (const event of shown) {
    const at = y(side.rowOf.get(event[ID])), kind = event[KIND];
    if (event[TICK] !== previous) picture.append(svg("text", {x: 2, y: at + 4, class: "tick"}, event[TICK]));
    previous = event[TICK];
    if (visible.includes(event[PEER]) && ["receive", "drop", "lost"].includes(kind)) {
      picture.append(...arrow(x(event[PEER]), y(side.rowOf.get(event[CAUSE]) ?? -1), x(event[ROLE]), at, kind !== "receive"));
    }
    const style = isFault(event) ? "struck" : kind === "decide" || kind === "raise" ? "decide" : kind === "receive" ? "" : "quiet";
    picture.append(svg("g", {class: style},
      event[ROLE] >= 0 && svg("circle", {cx: x(event[ROLE]), cy: at, r: style && style !== "quiet" ? 5 : 3}),
      svg("text", {x: labels, y: at + 4}, label(event))));
  }
  return picture;
}

function knowledge(world, role, now) {
  const knew = [], coming = [];
  for (const [to, since, ended, arrived, forgotten, text] of world.deliveries) {
    if (to !== role || since > now) continue;
    if (ended === null || now < ended) coming.push(text);
    else if (arrived && (forgotten === null || now < forgotten)) knew.push([ended, text]);
  }
  const truth = world.facts.filter(([since, until]) => since <= now && (until === null || now < until));
  const parts = {
    "What was true": truth.map(fact => fact[2]),
    "What it knew": knew.sort((a, b) => a[0] - b[0]).map(item => item[1]),
    "Still on its way": coming,
  };
  return Object.entries(parts).map(([title, items]) => card(title,
    items.length > ITEMS_IN_LIST && el("p", {class: "soft"}, `The last ${ITEMS_IN_LIST} of ${items.length}`),
    items.length ? tall(title, list("ul", items.slice(-ITEMS_IN_LIST).reverse())) : el("p", {class: "soft"}, "Nothing")));
}

// Gives its nodes, and a function that moves it to an event.
function timeline(view) {
  const world = view.world, events = world.events, worlds = view.baseline ? [world, view.baseline] : [world];
  const settings = address(), hidden = (settings.get("hide") || "").split(",");
  const indexOf = id => { const at = events.findIndex(event => event[ID] >= id); return at < 0 ? events.length - 1 : at; };
  const start = indexOf(Number(settings.get("event") ?? view.start ?? 0));
  const slider = el("input", {type: "range", id: "time", min: 0, max: events.length - 1, value: start, autocomplete: "off"});
  const who = el("select", {id: "role", autocomplete: "off"}, world.roles.map((name, lane) => el("option", {value: lane}, name)));
  who.value = settings.get("role") ?? Math.max(0, events[start][ROLE]);
  const boxes = world.roles.map((_, lane) =>
    Object.assign(el("input", {type: "checkbox", autocomplete: "off"}), {checked: !hidden.includes(String(lane))}));
  const search = el("input", {type: "search", id: "search", autocomplete: "off", value: settings.get("search") || ""});
  const clock = el("output", {for: "time"}), place = el("span", {class: "soft", role: "status"});
  const earlier = el("button", {}, "Earlier"), later = el("button", {}, "Later");
  const pictures = el("div", {class: "columns worlds", id: "lanes"}), known = el("div", {class: "columns", id: "knowledge"});
  let layout, visible, first = 0;
  const clamp = row => Math.max(0, Math.min(layout.rows - ROWS_IN_PAGE, row));

  function draw() {
    const event = events[slider.value], count = Math.min(ROWS_IN_PAGE, layout.rows - first);
    clock.textContent = `After event ${event[ID]}, at tick ${event[TICK]}: ${event[TEXT]}`;
    slider.setAttribute("aria-valuetext", clock.textContent);
    known.replaceChildren(...knowledge(world, Number(who.value), event[ID]));
    pictures.replaceChildren(...layout.sides.map((side, isBaseline) => {
      const title = isBaseline ? "Baseline" : view.baseline ? "This world" : "The world";
      const picture = lanes(world.roles, visible, side, first, count, isBaseline ? null : event[ID]);
      return card(title, el("div", {class: "scroll", tabindex: 0, role: "group", "aria-label": title}, picture));
    }));
    earlier.disabled = first === 0;
    later.disabled = first + count >= layout.rows;
    place.textContent = layout.rows ? `Rows ${first + 1} to ${first + count} of ${layout.rows}` : "No event matches";
  }
  function follow() {
    const {events: shown, rowOf} = layout.sides[0], id = events[slider.value][ID];
    const row = rowOf.get((shown.find(event => event[ID] >= id) ?? shown.at(-1))?.[ID]) ?? 0;
    first = clamp(row < first || row >= first + ROWS_IN_PAGE ? row - ROWS_IN_PAGE / 2 : first);
    draw();
  }
  function filter() {
    const words = search.value.toLowerCase();
    visible = boxes.flatMap((box, lane) => box.checked ? [lane] : []);
    layout = layOut(worlds, event =>
      (event[ROLE] < 0 || boxes[event[ROLE]].checked) && (!words || event[TEXT].toLowerCase().includes(words)));
    follow();
  }
  function goTo(id) {
    slider.value = indexOf(id);
    who.value = Math.max(0, events[slider.value][ROLE]);
    remember({event: id, role: who.value});
    follow();
    slider.focus();
  }
  on(slider, "input", follow);
  on(slider, "change", () => remember({event: events[slider.value][ID], role: who.value}));
  on(who, "change", () => { remember({role: who.value}); draw(); });
  on(search, "input", () => { remember({search: search.value}); filter(); });
  for (const box of boxes) {
    on(box, "change", () => { remember({hide: boxes.flatMap((each, lane) => each.checked ? [] : [lane])}); filter(); });
  }
  for (const [button, step] of [[earlier, -1], [later, 1]]) {
    on(button, "click", () => { first = clamp(first + step * (ROWS_IN_PAGE - 10)); draw(); });
  }
  filter();
  const nodes = [
    el("h2", {}, "What each role knew, and when"),
    el("div", {class: "controls"}, el("label", {for: "role"}, "Role"), who, el("label", {for: "time"}, "Event"), slider),
    el("p", {}, clock),
    known,
    el("h2", {}, "Messages"),
    el("p", {class: "soft"}, "✕ marks a fault. The band follows the slider."),
    world.left_out > 0 && el("p", {class: "soft"}, `${world.left_out} events further off are left out.`),
    el("fieldset", {class: "controls"}, el("legend", {}, "Lanes"), boxes.map((box, lane) => el("label", {}, box, " ", world.roles[lane]))),
    el("div", {class: "controls"}, el("label", {for: "search"}, "Search"), search, earlier, later, place),
    pictures,
  ];
  return {nodes, goTo};
}

function replayCommand(command) {
  const text = el("pre", {id: "replay"}, command), said = el("span", {class: "soft", role: "status"});
  const copy = on(el("button", {}, "Copy"), "click", async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      said.textContent = "Copied";
    } catch {
      said.textContent = "Selected. Press your copy keys.";
    }
  });
  return el("div", {class: "command"}, text, copy, said);
}

function causes(view, goTo) {
  const {steps, focus} = view.explanation, used = new Set(steps.flatMap(step => step.marks));
  const legend = Object.entries(view.marks).filter(([name]) => used.has(name)).map(([, mark]) => mark.join(" "));
  const rows = steps.map(step => el("li", {class: step.marks.join(" ")},
    on(el("button", {"aria-label": `Go to event ${step.id}, at tick ${step.time}`}, step.time), "click", () => goTo(step.id)),
    el("span", {class: "sign"}, step.marks.map(mark => view.marks[mark][0]).join("")),
    el("span", {}, step.text, " ", step.line && el("code", {class: "soft"}, step.line))));
  const parts = focus ? {"It read": view.read, "It knew": focus.knew, "It did not yet know": focus.lacked, "It had forgotten": focus.forgot} : {};
  const cards = Object.entries(parts).filter(([, items]) => items.length).map(([title, items]) => card(title, list("ul", items)));
  return [
    steps.length > 0 && el("h2", {}, "How it came about"),
    el("p", {class: "soft"}, legend.join(", ")),
    steps.length > 0 && el("ol", {class: "steps", id: "steps"}, rows),
    el("p", {class: "soft"}, view.folded),
    ...view.missing.map(text => el("p", {}, el("b", {}, text))),
    cards.length > 0 && el("p", {}, view.focus),
    el("div", {class: "columns"}, cards),
  ];
}

function details(view) {
  const steps = view.steps.map(([text, fails]) =>
    el("span", {}, el("b", {class: fails ? "FAIL" : "soft"}, fails ? "fails " : "does not fail "), text));
  return [
    el("h2", {}, "Details"),
    el("div", {class: "columns"},
      view.witness.length > 0 && card("Witness", tall("Witness", list("ul", view.witness))),
      view.output.length > 0 && card("Output", tall("Output", list("ul", view.output)))),
    steps.length > 0 && el("details", {id: "shrinking"},
      el("summary", {}, `Shrinking, in ${steps.length} steps. ${view.shrinking}`), tall("Shrinking", list("ol", steps))),
    view.genome && [
      el("h2", {}, "Genome"),
      el("p", {}, view.genome.reading),
      el("details", {}, el("summary", {}, "genome.json"), el("pre", {}, JSON.stringify(view.genome, null, 2))),
    ],
  ].flat();
}

function tree(nodes) {
  const root = el("ul", {}), items = [];
  for (const node of nodes) {
    const parent = items[node.parent];
    const siblings = parent ? parent.querySelector(":scope > ul") ?? parent.appendChild(el("ul", {})) : root;
    items.push(siblings.appendChild(el("li", {},
      el("b", {class: node.verdict}, node.verdict + " "), node.label, el("span", {class: "soft"}, ` (branch ${node.number})`))));
  }
  return root;
}

function evidence(search) {
  const cases = search.cases.filter(each => each.branches > 0).map(each => {
    const most = Math.max(1, ...each.by_faults);
    const bars = each.by_faults.map((count, faults) => el("span", {},
      el("span", {class: "bar", style: `width:${1 + 120 * count / most}px`}), `${count} with ${faults} fault${faults === 1 ? "" : "s"}`));
    const title = each.tree.length < each.branches ? `${each.tree.length} of its ${each.branches} branches` : "Branches";
    return el("div", {class: "columns", style: "margin-top:12px"},
      card(`Case ${each.case}`, el("p", {}, `Bounds: ${each.bounds}`), el("p", {}, `Checked: ${each.checked || "only the built-in checks"}`),
        el("p", {}, `Covered: ${each.coverage}`), list("ul", bars)),
      card(title, tall(title, tree(each.tree))));
  });
  return [el("h2", {}, `Evidence: ${search.evidence}`), el("p", {id: "claim"}, search.claim), search.notes.length > 0 && list("ul", search.notes), ...cases];
}

function picker(position) {
  const name = view => view.explanation
    ? `${view.title}: ${view.explanation.faults.join("; ") || "no fault"}` : view.title;
  const select = el("select", {id: "view", autocomplete: "off"},
    data.views.map((view, index) => el("option", {value: index}, `${index + 1}. ${name(view)} (case ${view.case})`)));
  select.value = position;
  on(select, "change", () => { remember({view: select.value}, true); show(); document.getElementById("view").focus(); });
  const total = data.search.failures ?? data.views.length;
  const count = data.views[0].explanation
    ? `${total} failures${total > data.views.length ? `, of which ${data.views.length} are shown` : ""}` : "Baseline of";
  return el("div", {class: "controls"}, el("label", {for: "view"}, el("b", {}, count)), select);
}

function show() {
  const asked = Number(address().get("view")), position = asked in data.views ? asked : 0;
  const view = data.views[position] || {title: ""}, failed = "explanation" in view;
  const line = view.world?.events.length > 0 ? timeline(view) : {nodes: [], goTo() {}};
  const parts = [
    el("h1", {}, el("span", {class: data.verdict}, data.verdict), " ", failed ? view.title : data.scenario),
    failed && el("p", {class: "soft"}, `${data.scenario}, case ${view.case}`),
    !failed && evidence(data.search),
    data.views.length > 1 && picker(position),
    failed && [
      el("p", {class: "reason", id: "reason"}, view.explanation.reason.join("\n")),
      el("p", {id: "cause"}, view.cause),
      view.replay && replayCommand(view.replay),
      ...causes(view, line.goTo),
    ],
    line.nodes,
    failed && [...details(view), ...evidence(data.search)],
  ];
  document.getElementById("report").replaceChildren(...parts.flat().filter(Boolean));
}

document.title = `${data.verdict} ${data.scenario}: Worldline`;
on(window, "popstate", show);
on(window, "pageshow", event => event.persisted && show());
show();
