// Marks each table that scrolls, since a phone shows no scroll bar.
addEventListener("load", () => {
  for (const frame of document.querySelectorAll(".recgap-table, .pst-scrollable-table-container")) {
    const mark = () => {
      const hidden = frame.scrollWidth - frame.clientWidth;
      frame.classList.toggle("recgap-wide", hidden > 1);
      frame.classList.toggle("recgap-more", hidden - frame.scrollLeft > 1);
    };
    new ResizeObserver(mark).observe(frame);
    frame.addEventListener("scroll", mark);
  }
});
