const byId = (id) => document.getElementById(id);
let wanted = "";
let heard = Date.now();

// Opens the newest row whose id starts so. If none is listed, each refresh looks again.
function reveal(text = wanted) {
  const id = text.split(":").pop().trim().toLowerCase(); // It may be a whole header line.
  const row = [...byId("requests").children].find((each) => id && each.id.startsWith(id));
  wanted = row ? "" : id;
  byId("missing").hidden = !wanted;
  if (row) {
    row.open = true;
    row.scrollIntoView({ block: "nearest" });
  }
}

function isSelected(element) {
  return !getSelection().isCollapsed && getSelection().containsNode(element, true);
}

// A part that holds selected text keeps that, but its colours must never be out of date.
function hold(old, fresh) {
  byId("paused").hidden = false;
  const live = fresh?.querySelectorAll(".live") ?? [];
  for (const [at, each] of old.querySelectorAll(".live").entries()) {
    if (!each.isEqualNode(live[at] ?? null)) each.replaceChildren(...(live[at]?.childNodes ?? []));
  }
}

// Replaces each child that has changed, except one that holds selected text and is still
// about the same model. Cards change places.
function update(shown, fresh) {
  const parts = [...fresh.children];
  for (const [at, old] of [...shown.children].entries()) {
    if (old.isEqualNode(parts[at])) continue;
    const [was, is] = [old, parts[at]].map((each) => each?.querySelector("h2")?.textContent);
    if (isSelected(old) && was === is) hold(old, parts[at]);
    else if (!parts[at]) old.remove();
    else if (old.tagName === "SUMMARY") old.replaceChildren(...parts[at].childNodes);
    else old.replaceWith(parts[at]);
  }
  shown.append(...parts.slice(shown.children.length));
}

// Rows keep their elements, and so their focus. An open row stays even if it has left the list.
function updateRows(fresh) {
  const list = byId("requests");
  const listed = new Set([...fresh.children].map((row) => row.id));
  for (const row of [...list.children]) {
    if (!row.id || !(row.open || listed.has(row.id) || isSelected(row))) row.remove();
  }
  const added = [];
  for (const row of [...fresh.children]) {
    const shown = row.id && byId(row.id);
    if (shown) update(shown, row);
    else added.push(row);
  }
  list.prepend(...added);
}

async function refresh() {
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(2500) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const read = [...document.querySelectorAll("details[open]")].find((row) => {
      const box = row.getBoundingClientRect();
      return box.bottom > 0 && box.top < innerHeight;
    });
    const top = read?.getBoundingClientRect().top;
    byId("paused").hidden = true;
    const focused = [...document.querySelectorAll(".copy")].indexOf(document.activeElement);
    update(byId("status"), page.getElementById("status"));
    document.querySelectorAll(".copy")[focused]?.focus({ preventScroll: true });
    updateRows(page.getElementById("requests"));
    if (read) scrollBy(0, read.getBoundingClientRect().top - top);
    if (wanted) reveal();
    heard = Date.now();
    byId("stale").hidden = true;
  } catch {
    const seconds = Math.round((Date.now() - heard) / 1000);
    byId("age").textContent = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    byId("stale").hidden = false;
  }
  document.body.classList.toggle("stale", !byId("stale").hidden);
}

function follow() {
  reveal(location.hash.slice(1).replaceAll("%20", ""));
  if (wanted) byId("missing").scrollIntoView({ block: "nearest" });
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const id = byId("find").value.split(":").pop().trim();
  history.replaceState(null, "", `#${id}`);
  reveal(id);
});
// The clipboard's own API is missing on a page that comes over plain HTTP from another machine.
addEventListener("click", ({ target }) => {
  if (!target.matches(".copy")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  target.classList.toggle("copied", document.execCommand("copy"));
  getSelection().removeAllRanges();
});
addEventListener("hashchange", follow);
follow();
setInterval(refresh, 3000);
