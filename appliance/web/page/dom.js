// DOM helpers for all panels. Text is always assigned through textContent and never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

// Skips an unchanged text, which a screen reader would otherwise announce again.
export function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

export function setTextOrHide(element, text) {
  element.hidden = !text;
  setText(element, text ?? "");
}

// Sets the position and size of `element`, given as fractions (0 to 1) of its containing block.
export function setBounds(element, bounds) {
  const [left, top, width, height] = bounds.map((fraction) => `${fraction * 100}%`);
  Object.assign(element.style, { left, top, width, height });
}

// Maintains one clone of the template `templateId` in `parent` per item, and calls `renderItem(child, item, index)`.
// Children are reused by `getKey(item, index)`, so focus and CSS transitions survive an update.
export function renderKeyedList(parent, templateId, items, getKey, renderItem) {
  const childrenByKey = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const keys = items.map((item, index) => String(getKey(item, index)));
  for (const [key, child] of childrenByKey) if (!keys.includes(key)) child.remove();
  items.forEach((item, index) => {
    const child = childrenByKey.get(keys[index]) ?? getElement(templateId).content.firstElementChild.cloneNode(true);
    child.dataset.key = keys[index];
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    renderItem(child, item, index);
  });
}

// Makes the buttons in `group` mutually exclusive, and calls `onSelect` with the dataset of the clicked one.
export function bindButtonGroup(group, onSelect) {
  for (const button of group.children) {
    button.onclick = () => {
      for (const sibling of group.children) sibling.ariaPressed = String(sibling === button);
      onSelect(button.dataset);
    };
  }
}

// Suppresses the second click of a double click on a button. It would revert a toggle, or hit the button that the
// first click moved under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.stopPropagation();
  event.preventDefault();
}, { capture: true });
