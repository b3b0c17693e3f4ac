// Keys that work wherever the focus is, unless it is in a field.

export function onKeys(actions, signal) {
  const listener = (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox]), select") && event.key !== "Escape";
    const hasModifier = (event.ctrlKey && !event.getModifierState("AltGraph")) || event.metaKey;
    if (
      event.defaultPrevented ||
      hasModifier ||
      isTyping ||
      document.querySelector("dialog[open], :popover-open")
    )
      return;
    if (!Object.hasOwn(actions, event.key) || (event.altKey && /^\w+$/.test(event.key))) return;
    event.preventDefault();
    actions[event.key]();
  };
  addEventListener("keydown", listener, { signal });
}
