// One skill: its review, and approving or revoking it.

import { get, post } from "./api.js";
import { badge, block, button, confirmAct, fill, h, link, notice, panel, sentence, set } from "./dom.js";
import { changesView, filesPanel, findingsPanel, fleetGrantsPanel, grantsPanel, keysPanel, versionsPanel } from "./review.js";
import { isFleet, levelBadge, shortDigest } from "./words.js";

/** The most urgent first. @type {Record<string, [Tone, string]>} */
export const STATUSES = {
  tampered: ["bad", "tampered"],
  drifted: ["warn", "changed since approval"],
  deny: ["bad", "denied"],
  error: ["bad", "unreadable"],
  warn: ["warn", "not approved, has warnings"],
  none: ["plain", "not approved"],
  pass: ["good", "approved"],
  revoked: ["bad", "revoked"],
};

const SERVED = {
  current: "Agents load these bytes.",
  fallback: "Until you approve it again, agents load the last approved version.",
  hidden: "Agents do not load it.",
};

/** @param {string} status */
export function statusBadge(status) {
  return badge(...(STATUSES[status] ?? ["plain", status]));
}

/** @param {boolean} isChecked @param {string} value @param {Child} label */
function tickBox(isChecked, value, label) {
  return h("label", "tick", Object.assign(h("input", ""), { type: "checkbox", checked: isChecked, value }), h("span", "", label));
}

/** @param {HTMLElement} group */
function ticked(group) {
  return [...group.querySelectorAll("input")].filter((it) => it.checked).map((it) => it.value);
}

/** @param {SkillLine} skill @param {Review} review @param {() => Promise<void>} reload */
function askToApprove({ id, name, place }, { digest, level: was, label, grants, findings, files, approved, keys = [], declined = [] }, reload) {
  // Once it has been approved, the dialog starts from that approval's terms.
  const caps = h("div", "", grants.lines.map(({ capability, granted }) =>
    tickBox(granted || (!approved && !declined.includes(capability)), capability, [h("code", "", capability), approved && !granted && [" ", badge("info", "suggested")]])));
  // A credential is never granted along with the rest, so each starts unticked.
  const offered = keys.filter((it) => it.available);
  const allowed = h("div", "", offered.map(({ variable, hosts }) =>
    tickBox(false, variable, [`Reach ${hosts.join(", ")} with your `, h("code", "", variable), ", which it will not see"])));
  const earned = was === "tested" || was === "formal" ? was : "";
  const mayKeep = earned && approved === digest && !isFleet(id);
  const denials = findings.filter((it) => it.severity === "deny");
  const accepted = h("div", "", [...new Set(denials.map((it) => it.name))].map((it) => tickBox(false, it, it)));
  const more = set(h("textarea", "mono"), { rows: "2", placeholder: "More, one to a line: fs.write.irrev(out/**)", "aria-label": "More capabilities" });
  const level = h("select", "",
    mayKeep && set(h("option", "", `${earned}: as now, which holds only with the same grants`), { value: earned }),
    set(h("option", "", "declared: it may use its grants unasked"), { value: "declared" }),
    set(h("option", "", "unverified: it loads, and is granted nothing"), { value: "unverified" }));
  if (was === "unverified") level.value = was;
  const grantsTitle = h("h3", "");
  const titleGrants = () => fill(grantsTitle, level.value === "unverified" ? "Grants, which have no effect at this level" : "It may, without asking");
  level.addEventListener("change", titleGrants);
  titleGrants();
  const act = async () => {
    const typed = more.value.split("\n").map((it) => it.trim()).filter(Boolean);
    const ofKeys = offered.filter((it) => ticked(allowed).includes(it.variable)).flatMap((it) => it.grants);
    await post(`skills/${id}/approve`, { digest, level: level.value, caps: [...ticked(caps), ...ofKeys, ...typed], accept: ticked(accepted) });
    await reload();
  };
  confirmAct(`Approve ${name}?`, h("div", "stack",
    h("p", "", "This covers exactly the bytes ", shortDigest(digest), !isFleet(id) && [" in ", h("code", "", place)], `, with the label ${label}.`),
    isFleet(id) && notice("warn", "This applies to the whole fleet", !files.length && "The Guardian has only a client's claims about these bytes. Read the skill at its source first."),
    earned && !mayKeep && notice("warn", `It will no longer be ${earned}`, "That level has to be earned again."),
    h("label", "field", h("h3", "", "Level"), level),
    h("div", "field", grantsTitle, caps, allowed, more),
    denials.length > 0 && notice("bad", "To approve it, accept each deny finding, on the record", accepted),
  ), { label: "Approve", tone: "primary", act });
}

/** @param {HTMLElement} root @param {string} id */
export async function skillPage(root, id) {
  /** @type {SkillDetail} */
  const { skill, served, problems, warnings, review } = await get(`skills/${id}`);
  const reload = () => skillPage(root, id);
  /** @param {string} digest @param {string} label */
  const revoker = (digest, label = "Revoke this version…") => {
    const act = () => post(`skills/${id}/revoke`, { digest }).then(reload);
    const meaning = h("p", "", "The bytes ", shortDigest(digest), " will not load from any folder, and cannot be approved. Agents fall back to an earlier approved version, if there is one. A Guardian's revocation is final; your own can be lifted with skillrein trust restore.");
    return button("danger", () => confirmAct(`Revoke ${skill.name}?`, meaning, { label: "Revoke these bytes", tone: "danger solid", act }), label);
  };
  const isPassing = skill.status === "pass";
  const actions = review && skill.status !== "revoked" && [
    button(isPassing ? "" : "primary", () => askToApprove(skill, review, reload), isPassing ? "Change grants…" : "Approve…"),
    revoker(review.digest, "Revoke…"),
  ];
  const tone = STATUSES[skill.status]?.[0] ?? "plain";
  const isDrifted = review?.approved && review.approved !== review.digest;
  fill(root, h("article", "page stack",
    h("header", "page-head",
      h("div", "",
        h("div", "eyebrow", link("", ["skills"], "Skills"), h("code", "", skill.place)),
        h("h1", "", skill.name),
        h("div", "chips", statusBadge(skill.status), levelBadge(skill.level), skill.digest && shortDigest(skill.digest), skill.source && h("span", "muted", `from ${skill.source}`))),
      h("div", "buttons", actions)),
    skill.description && block("quote", skill.description),
    problems.map(({ message, details, help }, at) =>
      notice(tone === "good" ? "warn" : tone, sentence(message), !isDrifted && details.length > 0 && block("mono", details.join("\n")),
        at === 0 && served && SERVED[served], !actions && help && sentence(help))),
    skill.namesakes > 0 && notice("warn", "A different skill has the same name"),
    warnings.length > 0 && notice("plain", "Notes", ...warnings),
    review && [
      review.approved && isDrifted && panel("Changed since its approval", changesView(id, review.changes, review.approved, review.digest)),
      review.previous && panel("Changed since the version approved before", h("p", "muted", "That was ", shortDigest(review.previous), "."),
        changesView(id, review.changes, review.previous, review.digest)),
      findingsPanel(review),
      isFleet(id) ? fleetGrantsPanel(review) : grantsPanel(review),
      keysPanel(review),
      review.files.length > 0 && filesPanel(id, review),
      versionsPanel(id, review, revoker),
    ]));
}
