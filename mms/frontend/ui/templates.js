// The templates that instances are forked from, and the memory that they save.

import { byId, setCells, setText } from "./dom.js";
import * as format from "./format.js";

export function showTemplates(templates) {
  const size = (bytes) => format.bytes(bytes ?? NaN);
  const saving = (bytes) => (bytes === null || bytes >= 0 ? size(bytes) : `costs ${size(-bytes)}`);
  const saved = templates.reduce((sum, each) => sum + each.saved, 0);
  byId("templates").hidden = !templates.length;
  setText(byId("saved"), saved > 0 ? `They save about ${size(saved)}` : "");
  setCells(
    byId("template-rows"),
    templates.map((each) => [each.name, format.whole(each.instances), size(each.memory), saving(each.saved)]),
  );
}
