// Score rows with an exported model. This module runs in a browser and under Node.
import * as ort from "onnxruntime-web";

const NO_ID = -(2n ** 63n);
const number = (value) => (value === null || value === "" ? NaN : Number(value));

function id(value) {
  if (value === null || value === "") return NO_ID;
  if (typeof value === "number" && !Number.isSafeInteger(value)) {
    throw new RangeError(`The id ${value} is not exact as a number: pass it as a string.`);
  }
  return BigInt(value);
}

const TENSOR_DATA = {
  float32: (values) => Float32Array.from(values, number),
  float64: (values) => Float64Array.from(values, number),
  int64: (values) => BigInt64Array.from(values, id),
  string: (values) => values.map((value) => String(value ?? "")),
};

// `model` is a URL or the file's bytes. The result takes rows, each an object with a key for every
// input, or an array if the model has the one input X, and gives each output as an array of rows.
export async function load(model) {
  const session = await ort.InferenceSession.create(model);
  return async (rows) => {
    const feeds = {};
    for (const { name, type, shape } of session.inputMetadata) {
      const values = rows.flatMap((row) => (Array.isArray(row) ? row : [row[name]]));
      if (values.includes(undefined) || values.length !== rows.length * shape[1]) {
        throw new TypeError(`Every row needs ${shape[1]} value(s) for "${name}"; null is a gap.`);
      }
      feeds[name] = new ort.Tensor(type, TENSOR_DATA[type](values), [rows.length, shape[1]]);
    }
    const outputs = Object.entries(await session.run(feeds)).map(([name, { data, dims, type }]) => {
      const flat = type === "bool" ? Array.from(data, Boolean) : Array.from(data);
      const row = (_, k) => flat.slice(k * dims[1], (k + 1) * dims[1]);
      return [name, dims.length === 1 ? flat : rows.map(row)];
    });
    return Object.fromEntries(outputs);
  };
}
