// Wrap a command in the provider, with the payload and the report on pipes.
//
//   node confine.mjs PAYLOAD COMMAND [ARG...]
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { constants } from "node:os";
import { text } from "node:stream/consumers";

/**
 * Resolves to the command's exit code and signal; rejects if it never started.
 * @param {Buffer} payload
 * @param {string[]} argv
 * @returns {Promise<[number | null, NodeJS.Signals | null]>}
 */
async function confine(payload, argv) {
  const child = spawn(
    "agentsuite-provider",
    ["run", "--payload", "/dev/fd/3", "--report", "/dev/fd/4", "--", ...argv],
    { stdio: ["inherit", "inherit", "inherit", "pipe", "pipe"] },
  );
  await once(child, "spawn");
  const exited = once(child, "exit");
  // If the provider refuses before it has read everything, its report says why.
  child.stdio[3].on("error", () => {}).end(payload);

  const report = JSON.parse((await text(child.stdio[4])) || "null");
  if (report?.status !== "enforced") {
    await exited;
    throw new Error(
      report ? `refused (${report.refusal.code}): ${JSON.stringify(report.refusal.cause)}` : "no report",
    );
  }
  console.error(`enforced ${report.policies[0].digest} on process ${report.pid}`);
  return exited;
}

const [file, ...argv] = process.argv.slice(2);
try {
  if (argv.length === 0) throw new Error("usage: PAYLOAD COMMAND [ARG...]");
  const [code, signal] = await confine(await readFile(file), argv);
  process.exitCode = code ?? 128 + constants.signals[signal];
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
