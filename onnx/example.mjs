// node example.mjs model.onnx rows.json [history.json]
import { readFile } from "node:fs/promises";
import { load } from "./predict.mjs";

const [model, rows, history] = process.argv.slice(2);
const predict = await load(await readFile(model));
const parsed = async (path) => path && JSON.parse(await readFile(path, "utf8"));
const outputs = await predict(await parsed(rows), { history: await parsed(history) });
// JSON has no big integers, so int64 labels are written as strings.
console.log(JSON.stringify(outputs, (_, value) => (typeof value === "bigint" ? `${value}` : value)));
