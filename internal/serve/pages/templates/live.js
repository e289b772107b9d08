// Keeps #live fresh by changing only what differs, so that scrolling, focus and
// selected text survive. Without scripts the page reloads itself instead.

// patch makes shown like fresh, and reports whether it held back a part that is selected.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return false;
  const alike = shown.nodeType === Node.ELEMENT_NODE && shown.nodeName === fresh.nodeName &&
    shown.id === fresh.id && shown.childNodes.length === fresh.childNodes.length;
  if (alike) {
    for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    const children = [...fresh.childNodes];
    return [...shown.childNodes].map((child, i) => patch(child, children[i])).includes(true);
  }
  const selection = getSelection();
  if (!selection.isCollapsed && selection.getRangeAt(0).intersectsNode(shown)) return true;
  const focused = shown.contains(document.activeElement) && document.activeElement.id;
  shown.replaceWith(fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  return false;
}

(async function refresh() {
  await new Promise((done) => setTimeout(done, 2000));
  const [live, lost, held] = ["live", "lost", "held"].map((id) => document.getElementById(id));
  if (!live.hasAttribute("data-live") && held.hidden) return;
  if (!document.hidden) {
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
      if (reply.status === 401 || reply.status === 404) return location.reload();
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      const fresh = page.getElementById("live");
      if (!fresh) throw new Error(reply.statusText);
      held.hidden = !patch(live, fresh);
      lost.hidden = true;
    } catch {
      lost.hidden = false;
    }
  }
  refresh();
})();
