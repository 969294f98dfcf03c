// The inventory.

import { get } from "./api.js";
import { badge, chooser, fill, h, lastingSearchBox, link, nothing, notice, paged } from "./dom.js";
import { STATUSES, skillPage, statusBadge } from "./skill.js";
import { figure, isFleet, levelBadge } from "./words.js";

/** @param {SkillLine} skill */
function skillRow({ id, name, description, place, status, level }) {
  return link("entry", ["skills", id],
    h("span", "what", h("span", "subject", h("b", "", name), " ", h("code", "muted", place)), h("span", "subject muted", description?.replaceAll("\n", " "))),
    h("span", "chips", isFleet(id) && badge("plain", "fleet"), level !== "unverified" && levelBadge(level), statusBadge(status)));
}

/** @type {Page} */
export async function skillsPage(root, id) {
  if (id) return skillPage(root, id);
  /** @type {{ skills: SkillLine[], notices: string[] }} */
  const { skills, notices } = await get("skills");
  const remarks = notices.length > 0 && notice("warn", "Some of what was found could not be read", ...notices);
  if (!skills.length) {
    return fill(root, h("div", "page", remarks, nothing("No skills found",
      "The console lists those in your agents' folders, in this project and at home.",
      [h("code", "", "skillrein add SOURCE"), " installs one, and ", h("code", "", "skillrein ui DIR"), " looks elsewhere."])));
  }
  const urgency = Object.keys(STATUSES);
  skills.sort((a, b) => urgency.indexOf(a.status) - urgency.indexOf(b.status) || a.name.localeCompare(b.name));
  const groups = {
    All: skills,
    "To review": skills.filter((it) => !["pass", "revoked"].includes(it.status)),
    Approved: skills.filter((it) => it.status === "pass"),
    Revoked: skills.filter((it) => it.status === "revoked"),
  };
  let group = skills;
  const list = h("div", "");
  const draw = () => {
    const needle = search.value.trim().toLowerCase();
    const found = group.filter((it) => `${it.name} ${it.place} ${it.digest} ${it.description}`.toLowerCase().includes(needle));
    fill(list, found.length ? paged("entries", found, 100, skillRow) : nothing("Nothing matches"));
  };
  const search = lastingSearchBox("Filter by name, folder or digest", draw);
  const names = /** @type {(keyof typeof groups)[]} */ (Object.keys(groups));
  const filters = chooser(names.map((name) => [name, [name, h("span", "muted", figure(groups[name].length))]]), "All", (name) => {
    group = groups[name];
    draw();
  });
  draw();
  fill(root, h("div", "page stack", h("h1", "", "Skills"), remarks, h("div", "toolbar", search, filters), list));
}
