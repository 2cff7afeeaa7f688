// Score rows with an exported model. This module runs in a browser and under Node.
import * as ort from "onnxruntime-web";

const NO_ID = -(2n ** 63n);
const MISSING = { number: NaN, time: NaN, text: "", id: NO_ID };
const ARRAYS = { float32: Float32Array, float64: Float64Array, int64: BigInt64Array, string: Array };
const NUMBER = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i;
const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d(?:\.\d+)?))?)?(Z|[-+]\d\d:\d\d)?$/;
const METADATA_FIELD = 14; // of a ModelProto

// The fields of a protobuf message that hold bytes, as [number, bytes]. The runtime does not give
// a model's metadata, so it is read from the file.
function* fields(bytes) {
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let unit = 1; ; unit *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * unit;
      if (!(byte & 128)) return value;
    }
  };
  while (at < bytes.length) {
    const tag = varint();
    const length = varint(); // or the value, in a field that holds an integer
    if ((tag & 7) === 2) yield [tag >> 3, bytes.subarray(at, (at += length))];
  }
}

function readMetadata(bytes) {
  const metadata = {};
  for (const [number, entry] of fields(bytes)) {
    if (number !== METADATA_FIELD) continue;
    const [key, value] = Array.from(fields(entry), ([, text]) => new TextDecoder().decode(text));
    if (["inputs", "history", "classes"].includes(key)) metadata[key] = JSON.parse(value);
  }
  return metadata;
}

const withoutZeros = (text) => text.replace(/^0+(?=\d+$)/, "");

// Each turns a value that is not missing into the input's, or throws the reason why not.
const READERS = {
  number(value) {
    if (typeof value === "string" ? !NUMBER.test(value) : typeof value === "object") {
      throw new TypeError("is not a number");
    }
    return Number(value);
  },
  time(value) {
    if (value instanceof Date && !Number.isNaN(value.getTime())) return value.getTime() / 1000;
    const [, day, clock = "00:00", seconds = 0, zone = "Z"] = TIME.exec(`${value}`.trim()) ?? [];
    // Date.parse takes 30 February for a day in March.
    const isDay = new Date(day).toJSON()?.startsWith(day);
    const minute = Date.parse(`${day}T${clock}${zone}`);
    if (!isDay || Number.isNaN(minute) || seconds >= 60) {
      throw new TypeError("is not a Date, or a time such as 2024-12-31 23:59");
    }
    return minute / 1000 + Number(seconds);
  },
  id(value) {
    const isExact = typeof value === "number" ? Number.isSafeInteger(value) : typeof value !== "object";
    const id = isExact && /^\s*[-+]?\d+\s*$/.test(value) ? BigInt(value) : NO_ID;
    if (id <= NO_ID || id >= -NO_ID) {
      throw new RangeError("is not an exact 64-bit id; pass a large one as a string");
    }
    return id;
  },
  text(value, { known, padded }) {
    if (typeof value === "object") throw new TypeError("is not text");
    if (typeof value === "boolean") return value ? "True" : "False"; // as Python spells them
    if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
      throw new RangeError("is not exact as a number; pass it as a string");
    }
    if (typeof value !== "string" && !known.has(`${value}`) && padded.has(`${value}`)) {
      throw new RangeError(`is a number, and the model knows the text "${padded.get(`${value}`)}"`);
    }
    return `${value}`;
  },
};

// The cases that a description may refuse, for a value that is not missing.
const CASES = {
  infinite: (x) => x === Infinity || x === -Infinity,
  unknown: (x, { known }) => !known.has(typeof x === "bigint" ? `${x}` : x),
  fractional: (x) => !Number.isInteger(x),
  negative: (x) => x < 0,
  zero: (x) => x === 0,
};

function readCell(value, column) {
  if (column.kind === "unused") return { string: "", int64: 0n }[column.type] ?? 0;
  if (value === undefined) throw new TypeError("is absent; null is a missing value");
  if (value === null || value === "" || Number.isNaN(value)) {
    if (column.refuses.includes("missing")) throw new RangeError("is missing, which the model refuses");
    return MISSING[column.kind];
  }
  const read = READERS[column.kind](value, column);
  const x = column.type === "float32" ? Math.fround(read) : read;
  const refused = ["infinite", ...column.refuses].find((name) => CASES[name]?.(x, column));
  if (refused) throw new RangeError(`is ${refused}, which the model refuses`);
  return x;
}

// Each input with its columns. A file without a description has only the inputs' types.
function describeInputs(session, { inputs: described = [], history }) {
  let position = 0;
  const further = history ? [...Object.keys(history.copies), history.labels, history.spans] : [];
  const ordinary = session.inputMetadata.filter(({ name }) => !further.includes(name));
  return ordinary.map(({ name, type, shape }) => {
    const columns = Array.from({ length: shape[1] }, () => {
      const plain = { kind: { string: "text", int64: "id" }[type] ?? "number", refuses: [] };
      const { categories = [], ...column } = described[position] ?? plain;
      const texts = column.kind === "text" ? categories : [];
      const padded = new Map(texts.filter((t) => t[0] === "0").map((t) => [withoutZeros(t), t]));
      const key = column.name ?? (shape[1] === 1 ? name : position);
      return { ...column, key, type, position: position++, known: new Set(categories), padded };
    });
    return { name, type, columns };
  });
}

function toTensor({ name, type, columns }, rows, nColumns) {
  const cells = rows.flatMap((row, k) => {
    if (row === null || typeof row !== "object" || (Array.isArray(row) && row.length !== nColumns)) {
      throw new TypeError(`Row ${k} must be an object, or an array of ${nColumns} values.`);
    }
    return columns.map((column) => {
      const key = Array.isArray(row) ? column.position : column.key in row ? column.key : name;
      try {
        return readCell(row[key], column);
      } catch (error) {
        error.message = `Column "${column.key}", row ${k}: ${row[key]} ${error.message}.`;
        throw error;
      }
    });
  });
  return new ort.Tensor(type, ARRAYS[type].from(cells), [rows.length, columns.length]);
}

// Turns a label, or with several targets an array of them, into its joint class, or -1.
function classFinder(classes) {
  const targets = Array.isArray(classes[0]) ? classes : [classes];
  const codes = targets.map((labels) => new Map(labels.map((label, k) => [`${label}`, k])));
  return (label) => {
    const found = codes.map((known, t) => known.get(`${[label].flat()[t]}`));
    if (found.includes(undefined)) return -1;
    return found.reduce((joint, code, t) => joint * codes[t].size + code);
  };
}

// One column of a graph's ordinary inputs, or zeros for a position of null.
function columnOf(tensors, position) {
  const places = Object.values(tensors).flatMap((t) => Array.from({ length: t.dims[1] }, (_, j) => [t, j]));
  const [{ data, dims }, j] = places[position ?? 0];
  return Array.from({ length: dims[0] }, (_, k) => (position === null ? 0 : data[k * dims[1] + j]));
}

// The earlier rows in order of user and time, with where each row's user is among them.
function historyTensors(described, now, past, classes) {
  // A row without a time comes last, and no row sees it.
  const times = columnOf(past, described.time).map((t) => (Number.isNaN(t) ? Number.MAX_VALUE : t));
  const asked = columnOf(now, described.user);
  const rowsOf = new Map(asked.map((user) => [user, []]));
  columnOf(past, described.user).forEach((user, k) => classes[k] >= 0 && rowsOf.get(user)?.push(k));
  const spans = new Map();
  let start = 0;
  for (const [user, rows] of rowsOf) {
    rows.sort((a, b) => times[a] - times[b]);
    spans.set(user, [start, (start += rows.length)]);
  }
  const order = [...rowsOf.values()].flat();
  const whole = (values, width) =>
    new ort.Tensor("int64", BigInt64Array.from(values, BigInt), [values.length / width, width]);
  const tensors = {
    [described.labels]: whole(order.map((k) => classes[k]), 1),
    [described.spans]: whole(asked.flatMap((user) => spans.get(user)), 2),
  };
  for (const [name, source] of Object.entries(described.copies)) {
    const { type, data, dims: [, width] } = past[source];
    const cells = order.flatMap((k) => Array.from(data.slice(k * width, (k + 1) * width)));
    tensors[name] = new ort.Tensor(type, ARRAYS[type].from(cells), [order.length, width]);
  }
  return tensors;
}

function toRows(name, { data, dims, type }) {
  const flat = type === "bool" ? Array.from(data, Boolean) : Array.from(data);
  if (dims.length === 1) return flat;
  const rows = Array.from({ length: dims[0] }, (_, k) => flat.slice(k * dims[1], (k + 1) * dims[1]));
  const bad = name.includes("probabilities") ? rows.findIndex((row) => !row.some((p) => p > 0)) : -1;
  if (bad >= 0) throw new RangeError(`Row ${bad} leaves no class possible, or a step cannot take it.`);
  return rows;
}

async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} gives status ${response.status}.`);
  return response.arrayBuffer();
}

// `model` is a URL or the file's bytes. The result takes rows, each an object with a key for every
// column or an array of them in order, and gives each output as an array of rows. It throws for a
// row that the model refuses in Python. For a file exported with history="input", its second
// argument is { history: [earlier rows, their labels] }.
export async function load(model) {
  const isUrl = typeof model === "string" || model instanceof URL;
  const bytes = new Uint8Array(isUrl ? await download(model) : model);
  const metadata = readMetadata(bytes); // first, because a worker may take the bytes away
  const session = await ort.InferenceSession.create(bytes);
  const inputs = describeInputs(session, metadata);
  const nColumns = inputs.reduce((total, { columns }) => total + columns.length, 0);
  const read = (rows) => Object.fromEntries(inputs.map((x) => [x.name, toTensor(x, rows, nColumns)]));
  const findClass = metadata.history && classFinder(metadata.classes);
  return async (rows, { history } = {}) => {
    const feeds = read(rows);
    if (metadata.history) {
      const [earlier, labels] = history ?? [[], []];
      if (!Array.isArray(earlier) || earlier.length !== labels?.length) {
        throw new TypeError("history must be [earlier rows, a label for each].");
      }
      Object.assign(feeds, historyTensors(metadata.history, feeds, read(earlier), labels.map(findClass)));
    } else if (history) {
      throw new TypeError('Only a file that was exported with history="input" takes a history.');
    }
    const outputs = Object.entries(await session.run(feeds));
    return Object.fromEntries(outputs.map(([name, tensor]) => [name, toRows(name, tensor)]));
  };
}
