// node example.mjs model.onnx rows.json
import { readFile } from "node:fs/promises";
import { load } from "./predict.mjs";

const [model, rows] = process.argv.slice(2);
const predict = await load(await readFile(model));
const outputs = await predict(JSON.parse(await readFile(rows, "utf8")));
// JSON has no big integers, so int64 labels are written as strings.
console.log(JSON.stringify(outputs, (_, value) => (typeof value === "bigint" ? `${value}` : value)));
