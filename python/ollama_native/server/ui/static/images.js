// A file as an image that can be shown, stored and sent.

import { element } from "./dom.js";

// The server reads these, and scales every image down to that many pixels.
const READABLE = /^data:image\/(png|jpeg|webp|gif|bmp);/;
const MOST_PIXELS = 2048 * 2048;
// Every later turn sends it again, and a request's size is limited.
const MOST_BYTES = 2 * 2 ** 20;

/** Resolves to a data URL. Rejects if the browser cannot decode the file. */
export async function readImage(file) {
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  const image = element("img", { src: url });
  await image.decode();
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (image.naturalWidth * image.naturalHeight)));
  return READABLE.test(url) && scale === 1 && file.size <= MOST_BYTES ? url : asJpeg(image, scale);
}

function asJpeg(image, scale) {
  const [width, height] = [image.naturalWidth, image.naturalHeight].map((side) =>
    Math.max(1, Math.floor(side * scale)),
  );
  const canvas = element("canvas", { width, height });
  const context = canvas.getContext("2d");
  // The server too puts what is transparent on white.
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, width, height);
  return canvas.toDataURL("image/jpeg", 0.9);
}
