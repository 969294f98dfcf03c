// A PostgreSQL of one test's own.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";

const NOBODY = 65534;

/** Gives its URL. */
export async function postgres(world) {
  const versions = fs.readdirSync("/usr/lib/postgresql").map((it) => `/usr/lib/postgresql/${it}/bin`);
  const programs = versions.findLast((it) => fs.existsSync(`${it}/initdb`));
  const folder = fs.mkdtempSync(`${tmpdir()}/skillrein-postgres-`);
  world.later(() => fs.rmSync(folder, { recursive: true, maxRetries: 5 }));
  // It refuses to run as root.
  const owner = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  fs.chownSync(folder, owner.uid ?? -1, owner.gid ?? -1);
  const run = (name, ...args) => execFileSync(`${programs}/${name}`, ["-D", folder, ...args], { ...owner, cwd: "/", env: {} });

  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  run("initdb", "--no-sync", "-A", "trust", "-U", "tester", "-E", "UTF8", "--no-locale");
  run("pg_ctl", "start", "-l", `${folder}/log`, "-o", `-p ${port} -h 127.0.0.1 -k '' -c shared_buffers=16MB`);
  world.later(() => run("pg_ctl", "stop", "-m", "immediate"));
  return `postgres://tester@127.0.0.1:${port}/postgres`;
}
