// One process, so that all share a browser.

import { after } from "node:test";
import { closeBrowser } from "./world.js";

import "./inbox.js";
import "./answers.js";
import "./skills.js";
import "./sessions.js";
import "./guards.js";
import "./team.js";

after(closeBrowser);
