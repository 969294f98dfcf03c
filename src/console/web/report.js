// A report: the session that is embedded in this file.

import { h } from "./dom.js";
import { sessionView } from "./session.js";
import { when } from "./words.js";

/** @type {{ made: string, version: string, session: Session, check: Check }} */
const report = JSON.parse(document.getElementById("report")?.textContent ?? "");

const reported = sessionView(null);
reported.show(report.session);
reported.showCheck(report.check);
document.title = `skillrein report: ${report.session.id}`;
document.body.append(
  h("header", "bar", h("span", "brand", "skillrein"), h("span", "muted", "Report of ", when(report.made))),
  h("main", "page stack", reported.element, h("p", "muted",
    `Made by skillrein ${report.version}. The verdicts are those of that moment. This file is not signed: the log is the evidence.`)),
);
