// Gradio runs this as a function body, with `element`, `props`, `server`, `upload` and `watch` in scope.
// `props.value` is {images: [{path, name, thumbnail}], errors: [string]}. A hidden box is unmounted, so it is the only
// state. File names reach the page only through textContent and attributes, never through Gradio's templates.
const box = element.querySelector(".upload-box");
const fileInput = element.querySelector("input");
const addButton = element.querySelector(".upload-add");
const clearButton = element.querySelector(".upload-clear");
let pendingCount = 0;
let clearCount = 0; // an upload that started before the box was cleared is discarded
let uploadQueue = Promise.resolve();

function createElement(tagName, properties, ...children) {
  const node = Object.assign(document.createElement(tagName), properties);
  node.append(...children);
  return node;
}

function createThumbnail(image) {
  const removeButton = createElement("button", { type: "button", ariaLabel: `Remove ${image.name}` }, "×");
  removeButton.onclick = () => {
    const index = [...removeButton.closest("ul").children].indexOf(removeButton.parentElement);
    setValue(props.value.images.filter((_, otherIndex) => otherIndex !== index), []);
    addButton.focus();
  };
  const thumbnail = createElement("img", { src: image.thumbnail, alt: image.name, draggable: false });
  return createElement("li", { title: image.name }, thumbnail, removeButton);
}

function renderBox() {
  const { images, errors } = props.value;
  const items = images.map(createThumbnail);
  if (pendingCount) {
    items.push(createElement("li", { className: "upload-status", role: "status" }, "Uploading…"));
  } else if (!images.length) {
    const hint = `Drop ${props.many ? "images" : "an image"} here, or click to choose`;
    items.push(createElement("li", { className: "upload-hint", onclick: () => fileInput.click() }, hint));
  }
  element.querySelector(".upload-thumbnails").replaceChildren(...items);
  element.querySelector(".upload-error").replaceChildren(...errors.map((error) => createElement("p", {}, error)));
  addButton.textContent = images.length && !props.many ? "Replace" : "Add";
  clearButton.disabled = !images.length && !errors.length && !pendingCount;
}

function setValue(images, errors) {
  props.value = JSON.parse(JSON.stringify({ images, errors })); // a copy without Svelte's proxies
  renderBox();
}

// Resolves to {image} or {error}.
async function uploadFile(file) {
  if (file.size > props.max_bytes) {
    const megabytes = Math.ceil(file.size / 2 ** 20);
    return { error: `${file.name} has ${megabytes} MB, and the limit is ${props.max_bytes / 2 ** 20} MB.` };
  }
  try {
    const { path } = await upload(file);
    const result = await server.inspect_upload({ path, name: file.name });
    if (result) return result;
  } catch (error) {
    console.error(error);
  }
  return { error: `${file.name} could not be uploaded. Check that it is a file, and that the server is running.` };
}

function addFiles(files) {
  if (!files.length) return;
  if (files.length > 1 && !props.many) {
    setValue(props.value.images, [`“${props.label}” takes one image, not ${files.length}.`]);
    return;
  }
  const initialClearCount = clearCount;
  pendingCount += 1;
  renderBox();
  uploadQueue = uploadQueue.then(async () => {
    const results = [];
    for (const file of files) {
      if (clearCount === initialClearCount) results.push(await uploadFile(file));
    }
    if (clearCount !== initialClearCount) return;
    pendingCount -= 1;
    const images = [...props.value.images, ...results.flatMap((result) => result.image ?? [])];
    setValue(props.many ? images : images.slice(-1), results.flatMap((result) => result.error ?? []));
  });
}

function clearBox() {
  clearCount += 1;
  pendingCount = 0;
  setValue([], []);
}

box.ariaLabel = props.label;
box.classList.toggle("many", props.many);
element.querySelector(".upload-label").textContent = props.label;
fileInput.multiple = props.many;
fileInput.accept = props.accept;
fileInput.onchange = () => {
  addFiles([...fileInput.files]);
  fileInput.value = ""; // so that choosing the same file again is a change
};
addButton.onclick = () => fileInput.click();
clearButton.onclick = clearBox;
box.ondragover = (event) => {
  event.preventDefault();
  box.classList.add("dragging");
};
box.ondragleave = () => box.classList.remove("dragging");
box.ondrop = (event) => {
  event.preventDefault();
  box.classList.remove("dragging");
  addFiles([...event.dataTransfer.files]);
};
// Otherwise a file that is dropped next to a box replaces the page.
window.ondragover = window.ondrop = (event) => event.preventDefault();
// The server resets every value, but that does not notify a box whose first upload is still pending.
document.addEventListener("click", (event) => {
  if (element.isConnected && event.target.closest("#start-over")) clearBox();
});
watch("value", renderBox);
renderBox();
