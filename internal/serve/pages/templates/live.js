// Keeps #live fresh in place, so that scrolling and focus survive. Without
// scripts the page reloads itself instead.
(async function refresh() {
  await new Promise((done) => setTimeout(done, 2000));
  const live = document.getElementById("live");
  const lost = document.getElementById("lost");
  if (!live.hasAttribute("data-live")) return;
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
      if (reply.status === 401) return location.reload();
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      const fresh = page.getElementById("live");
      if (!fresh) throw new Error(reply.statusText);
      const focused = live.contains(document.activeElement) && document.activeElement.id;
      const scrolled = [...live.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
      live.replaceWith(fresh);
      fresh.querySelectorAll(".scroll").forEach((box, i) => (box.scrollLeft = scrolled[i] ?? 0));
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      lost.hidden = true;
    } catch {
      lost.hidden = false;
    }
  }
  refresh();
})();
