"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const [ID, KIND, TICK, ROLE, PEER, CAUSE, TEXT, BODY] = [0, 1, 2, 3, 4, 5, 6, 7];
const ROW = 20, LANE = 30, GUTTER = 56, ROWS_IN_PAGE = 120, ITEMS_IN_LIST = 40;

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

// Gives each event a row, such that a tick starts on the same row in both worlds.
function layOut(worlds) {
  const heights = new Map();
  for (const world of worlds) {
    const counts = new Map();
    for (const event of world.events) counts.set(event[TICK], (counts.get(event[TICK]) || 0) + 1);
    for (const [tick, count] of counts) heights.set(tick, Math.max(count, heights.get(tick) || 0));
  }
  const ticks = [...heights.keys()].sort((a, b) => a - b);
  const firstRow = new Map();
  let rows = 0;
  for (const tick of ticks) {
    firstRow.set(tick, rows);
    rows += heights.get(tick);
  }
  for (const world of worlds) {
    world.row = new Map();
    world.byId = new Map(world.events.map(event => [event[ID], event]));
    world.struck = new Set(world.events.filter(e => e[KIND] === "fault" || e[KIND] === "drop").map(e => e[CAUSE]));
    let tick = null, row = 0;
    for (const event of world.events) {
      row = event[TICK] === tick ? row + 1 : firstRow.get(event[TICK]);
      tick = event[TICK];
      world.row.set(event[ID], row);
    }
  }
  return {ticks, firstRow, heights, rows};
}

function arrow(x1, y1, x2, y2, struck) {
  const turn = Math.atan2(y2 - y1, x2 - x1) * 180 / Math.PI;
  const mark = struck ? " struck" : "";
  return [
    svg("line", {x1, y1, x2, y2, class: "arrow" + mark}),
    svg("path", {d: "M-3 0l-8 -4v8z", class: "head" + mark, transform: `translate(${x2} ${y2}) rotate(${turn})`}),
  ];
}

function lanes(world, layout, first, tick, divergence) {
  const names = world.roles.map(name => name.length > 20 ? name.slice(0, 19) + "…" : name);
  const top = 16 + 5 * Math.max(...names.map(name => name.length));
  const count = Math.min(ROWS_IN_PAGE, layout.rows - first), height = top + count * ROW + 6;
  const x = lane => GUTTER + LANE * Math.max(lane, 0), labels = x(names.length - 1) + 22;
  const y = row => top + (Math.max(row, first - 0.5) - first) * ROW + ROW / 2;
  const shown = world.events.filter(e => world.row.get(e[ID]) >= first && world.row.get(e[ID]) < first + count);
  const width = labels + 90 + 6.6 * Math.max(30, ...shown.map(event => event[TEXT].length));
  const band = (row, rows, kind) => svg("rect", {x: 0, y: y(row) - ROW / 2, width: "100%", height: rows * ROW, class: kind});
  const picture = svg("svg", {height, role: "img", "aria-label": "Messages between roles", style: `width:100%;min-width:${width - 90}px`});
  if (layout.firstRow.get(tick) >= first) picture.append(band(layout.firstRow.get(tick), layout.heights.get(tick), "now"));
  const diverges = shown.find(event => event[ID] >= divergence);
  const marked = divergence != null && diverges && !world.events.some(e => e[ID] >= divergence && e[ID] < diverges[ID]);
  if (marked) picture.append(band(world.row.get(diverges[ID]), 1, "divergence"));
  names.forEach((name, lane) => picture.append(
    svg("line", {x1: x(lane), x2: x(lane), y1: top, y2: height, class: "lane"}),
    svg("text", {transform: `translate(${x(lane)} ${top - 5}) rotate(-40)`}, name, svg("title", {}, world.roles[lane]))));
  let previous = null;
  for (const event of shown) {
    const at = y(world.row.get(event[ID])), kind = event[KIND];
    const struck = ["fault", "drop", "lost", "raise"].includes(kind);
    if (event[TICK] !== previous) picture.append(svg("text", {x: GUTTER - 14, y: at + 4, "text-anchor": "end", class: "tick"}, event[TICK]));
    previous = event[TICK];
    if (event[PEER] >= 0 && ["receive", "drop", "lost"].includes(kind)) {
      const from = y(world.row.get(event[CAUSE]) ?? -1);
      picture.append(...arrow(x(event[PEER]), from, x(event[ROLE]), at, struck || world.struck.has(event[CAUSE])));
    }
    const style = struck ? "struck" : kind === "decide" ? "decide" : kind === "receive" ? "" : "quiet";
    picture.append(svg("g", {class: style},
      event[ROLE] >= 0 && svg("circle", {cx: x(event[ROLE]), cy: at, r: style && style !== "quiet" ? 5 : 3}),
      svg("text", {x: labels, y: at + 4}, (struck ? "✕ " : "") + event[TEXT])));
  }
  return picture;
}

function knowledge(world, role, tick) {
  const arrival = new Map(), lost = new Map(), crashes = [];
  for (const event of world.events) {
    if (event[ROLE] !== role) continue;
    if (event[KIND] === "receive" && !arrival.has(event[CAUSE])) arrival.set(event[CAUSE], event[TICK]);
    if (event[KIND] === "drop" || event[KIND] === "lost") lost.set(event[CAUSE], event[TICK]);
    if (event[KIND] === "restart" && event[TICK] <= tick) crashes.push(event[TICK]);
  }
  const truth = [], knew = [], coming = [];
  for (const event of world.events) {
    if (event[TICK] > tick) break;
    if (event[KIND] === "truth") truth.push(`${event[BODY]}, since ${event[TICK]}`);
    if (event[KIND] === "receive" && event[ROLE] === role) {
      const happened = world.byId.get(event[CAUSE])?.[TICK] ?? "an earlier tick";
      const forgotten = crashes.some(restart => restart > event[TICK]) ? ", before a crash" : "";
      knew.push(`${event[BODY]}: happened at ${happened}, received at ${event[TICK]}${forgotten}`);
    }
    const arrives = arrival.get(event[ID]), dies = lost.get(event[ID]);
    if (event[KIND] === "send" && event[PEER] === role && !((arrives ?? dies) <= tick)) {
      const fate = arrives != null ? `arrives at ${arrives}` : dies != null ? `lost at ${dies}` : "never arrives";
      coming.push(`${event[BODY]} from ${world.roles[event[ROLE]]}: sent at ${event[TICK]}, ${fate}`);
    }
  }
  return [["What was true", truth], ["What it knew", knew], ["Still on its way", coming]].map(([title, items]) =>
    card(title,
      items.length > ITEMS_IN_LIST && el("p", {class: "soft"}, `The last ${ITEMS_IN_LIST} of ${items.length}`),
      items.length ? tall(title, list("ul", items.slice(-ITEMS_IN_LIST).reverse())) : el("p", {class: "soft"}, "Nothing")));
}

function timeline(view) {
  const world = view.world, worlds = view.baseline ? [view.baseline, world] : [world];
  const layout = layOut(worlds), decision = world.byId.get(view.decision);
  const diverged = view.divergence == null ? null : world.events.find(event => event[ID] >= view.divergence);
  const start = (decision || diverged)?.[TICK] ?? layout.ticks.at(-1);
  const slider = el("input", {type: "range", id: "time", min: 0, max: layout.ticks.length - 1, value: layout.ticks.indexOf(start)});
  const who = el("select", {id: "role"}, world.roles.map((name, lane) => el("option", {value: lane}, name)));
  who.value = Math.max(0, (decision || diverged)?.[ROLE] ?? 0);
  const clock = el("output", {for: "time"}), place = el("span", {class: "soft"});
  const earlier = el("button", {}, "Earlier"), later = el("button", {}, "Later");
  const pictures = el("div", {class: "columns worlds", id: "lanes"}), known = el("div", {class: "columns", id: "knowledge"});
  const lastPage = Math.max(0, layout.rows - ROWS_IN_PAGE), clamp = row => Math.max(0, Math.min(lastPage, row));
  let first = clamp(layout.firstRow.get(diverged?.[TICK] ?? layout.ticks[0]) - 15);

  function draw() {
    const tick = layout.ticks[slider.value];
    clock.textContent = `tick ${tick}`;
    slider.setAttribute("aria-valuetext", clock.textContent);
    known.replaceChildren(...knowledge(world, Number(who.value), tick));
    pictures.replaceChildren(...worlds.map(each => {
      const title = each === world ? (view.baseline ? "This world" : "The world") : "Baseline";
      const picture = lanes(each, layout, first, tick, each === world ? view.divergence : null);
      return card(title, el("div", {class: "scroll", tabindex: 0, role: "group", "aria-label": title}, picture));
    }));
    earlier.disabled = first === 0;
    later.disabled = first === lastPage;
    place.textContent = `Rows ${first + 1} to ${Math.min(layout.rows, first + ROWS_IN_PAGE)} of ${layout.rows}`;
  }
  slider.addEventListener("input", () => {
    const row = layout.firstRow.get(layout.ticks[slider.value]);
    if (row < first || row >= first + ROWS_IN_PAGE) first = clamp(row - 15);
    draw();
  });
  who.addEventListener("change", draw);
  for (const [button, step] of [[earlier, -1], [later, 1]]) {
    button.addEventListener("click", () => { first = clamp(first + step * (ROWS_IN_PAGE - 10)); draw(); });
  }
  draw();
  return [
    el("h2", {}, "What each role knew, and when"),
    el("div", {class: "controls"}, el("label", {for: "role"}, "Role"), who, el("label", {for: "time"}, "Time"), slider, clock),
    known,
    el("h2", {}, "Messages"),
    diverged && el("p", {class: "soft"}, `✕ marks an intervention. The red band is the first divergence, at tick ${diverged[TICK]}. The blue band follows the slider.`),
    world.left_out > 0 && el("p", {class: "soft"}, `${world.left_out} events further off are left out.`),
    lastPage > 0 && el("div", {class: "controls"}, earlier, later, place),
    pictures,
  ];
}

function explanation(view) {
  const steps = view.steps.map(([text, fails]) =>
    el("span", {}, el("b", {class: fails ? "FAIL" : "soft"}, fails ? "fails " : "does not fail "), text));
  return [
    el("h2", {}, "Why"),
    el("div", {class: "columns"},
      card("Witness", view.reason && el("p", {}, view.reason), tall("Witness", list("ul", view.witness))),
      view.chain.length > 0 && card("Causal chain", tall("Causal chain", list("ol", view.chain)),
        view.line && el("p", {}, "Decided at ", el("code", {}, view.line))),
      view.output?.length > 0 && card("Output", tall("Output", list("ul", view.output))),
      steps.length > 0 && card("Shrinking", el("p", {}, view.shrinking), tall("Shrinking", list("ol", steps)))),
    view.genome && [
      el("h2", {}, "Genome"),
      el("p", {}, view.genome.reading),
      el("details", {}, el("summary", {}, "genome.json"), el("pre", {}, JSON.stringify(view.genome, null, 2))),
    ],
  ].flat();
}

function tree(nodes) {
  const root = el("ul", {}), lists = [];
  for (const node of nodes) {
    const children = el("ul", {});
    (lists[node.parent] || root).append(el("li", {},
      el("b", {class: node.verdict}, node.verdict + " "), node.label, el("span", {class: "soft"}, ` (branch ${node.number})`), children));
    lists.push(children);
  }
  return root;
}

function evidence(search) {
  const cases = search.cases.filter(each => each.branches > 0).map(each => {
    const most = Math.max(1, ...each.by_faults);
    const bars = each.by_faults.map((count, faults) => el("span", {},
      el("span", {class: "bar", style: `width:${1 + 120 * count / most}px`}), `${count} with ${faults} fault${faults === 1 ? "" : "s"}`));
    const title = each.tree.length < each.branches ? `The first ${each.tree.length} branches` : "Branches";
    return el("div", {class: "columns", style: "margin-top:12px"},
      card(`Case ${each.case}`, el("p", {}, `Bounds: ${each.bounds}`), el("p", {}, `Checked: ${each.checked || "only the built-in checks"}`),
        el("p", {}, `Covered: ${each.coverage}`), list("ul", bars)),
      card(title, tall(title, tree(each.tree))));
  });
  return [el("h2", {}, `Evidence: ${search.evidence}`), el("p", {}, search.claim), list("ul", search.notes), ...cases];
}

function show(position) {
  const view = data.views[position] || {title: ""}, failed = "cause" in view;
  const picker = el("select", {id: "view", "aria-label": "What to show"},
    data.views.map((each, index) => el("option", {value: index}, `${index + 1}. ${each.title}, case ${each.case}`)));
  picker.value = position;
  picker.addEventListener("change", () => { show(Number(picker.value)); document.getElementById("view").focus(); });
  const parts = [
    el("h1", {}, el("span", {class: data.verdict}, data.verdict), " ", failed ? view.title : data.scenario),
    view.case && el("p", {class: "soft"}, `${data.scenario}, case ${view.case}`),
    data.views.length > 1 && picker,
    failed ? el("p", {class: "cause", id: "cause"}, view.cause) : evidence(data.search),
    view.replay && el("pre", {}, view.replay),
    view.world?.events.length > 0 && timeline(view),
    failed && [...explanation(view), ...evidence(data.search)],
  ];
  document.getElementById("report").replaceChildren(...parts.flat().filter(Boolean));
}

document.title = `${data.verdict} ${data.scenario}: Worldline`;
show(0);
