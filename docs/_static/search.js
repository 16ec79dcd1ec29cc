// The pages write `fs.regions.plane`, and the index knows it as `firstspike.regions.plane`.
document.addEventListener("DOMContentLoaded", () => {
  const split = window.splitQuery;
  if (split) window.splitQuery = (query) => split(query.replace(/\bfs\./g, "firstspike."));
});
