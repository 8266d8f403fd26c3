// Readies packages that were installed in VOLUME/tree for any workspace: link_packages.cjs WORKSPACE VOLUME STEP NAME...
//
// `link` deletes the manifests, and puts in VOLUME/links what a workspace needs to find the packages. Released
// copies of the named packages are set aside for links to the workspace, and listed in VOLUME/copies.json.
// `drop-copies` or `keep-copies` then settles what becomes of them.
const fs = require("fs");
const path = require("path");

const [workspace, volume, step, ...published] = process.argv.slice(2);
const entries = (folder) => fs.readdirSync(folder, { withFileTypes: true });
const tree = path.join(volume, "tree");
const inWorkspace = (place) => path.join(workspace, path.relative(tree, place));
const installed = [];
const own = new Map();
const programs = [];
const copies = [];

function packageAt(folder) {
  try {
    return JSON.parse(fs.readFileSync(path.join(folder, "package.json"), "utf8")) || {};
  } catch {
    return {};
  }
}

function survey(folder) {
  const { name, bin = {}, private: isPrivate } = packageAt(folder);
  // A private workspace may be named after one of its packages.
  if (!isPrivate && own.get(name) === workspace && packageAt(tree).private) own.delete(name);
  if (name && !own.has(name)) own.set(name, inWorkspace(folder));
  for (const [program, script] of Object.entries(typeof bin === "string" ? { [name]: bin } : bin || {})) {
    if (name)
      programs.push({ name, program: path.basename(program), script: path.join(inWorkspace(folder), String(script)) });
  }
  for (const entry of entries(folder)) {
    const place = path.join(folder, entry.name);
    if (!entry.isDirectory()) fs.unlinkSync(place);
    else if (entry.name === "node_modules") installed.push(place);
    else survey(place);
  }
}

// A link to one of the project's packages has to reach the workspace from anywhere.
function inspect(folder) {
  for (const entry of entries(folder)) {
    const place = path.join(folder, entry.name);
    if (entry.isSymbolicLink()) {
      const target = path.resolve(folder, fs.readlinkSync(place));
      if (target.includes("/node_modules/") || !`${target}/`.startsWith(`${tree}/`)) continue;
      fs.unlinkSync(place);
      fs.symlinkSync(inWorkspace(target), place);
    } else if (entry.isDirectory()) {
      const name = place.split("/node_modules/").pop();
      if (own.has(name) && published.includes(name))
        copies.push({ path: place, own: own.get(name), version: packageAt(place).version });
      else inspect(place);
    }
  }
}

function link(folder) {
  const links = path.join(volume, "links", path.relative(tree, folder));
  fs.mkdirSync(links, { recursive: true });
  for (const entry of entries(folder)) {
    const place = path.join(folder, entry.name);
    // Tools keep their caches beside the packages, so those names have to stay free.
    if (entry.name.startsWith("@") && entry.isDirectory()) link(place);
    else if (entry.isFile()) fs.copyFileSync(place, path.join(links, entry.name));
    else if (!/^\.(cache|vite)/.test(entry.name)) fs.symlinkSync(place, path.join(links, entry.name));
  }
}

// The package manager had no source, so it left out the programs of the project's packages, or led them nowhere.
function addPrograms(folder) {
  for (const { name, program, script } of programs) {
    if (!fs.lstatSync(path.join(folder, name), { throwIfNoEntry: false })?.isSymbolicLink()) continue;
    if (fs.readlinkSync(path.join(folder, name)) !== own.get(name)) continue;
    const file = path.join(folder, ".bin", program);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.rmSync(file, { force: true });
    fs.writeFileSync(file, `#!/bin/sh\nexec node '${script.replace(/'/g, "'\\''")}' "$@"\n`, { mode: 0o755 });
  }
}

const list = path.join(volume, "copies.json");
const listed = () => JSON.parse(fs.readFileSync(list, "utf8"));
const steps = {
  link() {
    survey(tree);
    fs.mkdirSync(path.join(volume, "links"));
    for (const folder of installed) {
      inspect(folder);
      addPrograms(folder);
      link(folder);
    }
    for (const copy of copies) {
      fs.renameSync(copy.path, `${copy.path}.aside`);
      fs.symlinkSync(copy.own, copy.path);
      console.log(`A dependency brought along ${copy.path}.`);
    }
    fs.writeFileSync(list, JSON.stringify(copies));
  },
  "drop-copies"() {
    for (const copy of listed()) fs.rmSync(`${copy.path}.aside`, { recursive: true });
    fs.writeFileSync(list, "[]");
  },
  "keep-copies"() {
    for (const copy of listed()) {
      fs.unlinkSync(copy.path);
      fs.renameSync(`${copy.path}.aside`, copy.path);
    }
  },
};
steps[step]();
