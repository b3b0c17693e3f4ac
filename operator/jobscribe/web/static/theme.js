// Light, dark, or as the system says. No module, so that it runs before the first paint.
(() => {
  const THEMES = ["auto", "light", "dark"];
  const root = document.documentElement;
  try {
    root.dataset.theme = THEMES.find((name) => name === localStorage.theme) ?? "auto";
  } catch {
    root.dataset.theme = "auto"; // Storage is switched off.
  }
  addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    const label = () => (button.textContent = `Theme: ${root.dataset.theme}`);
    label();
    button.addEventListener("click", () => {
      root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length];
      label();
      try {
        localStorage.theme = root.dataset.theme;
      } catch {
        // Then the choice lasts as long as the page.
      }
    });
  });
})();
