//! Which source files of a crate name items of which others. Re-exports are followed, and test code is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// A path such as `super::a::B`, or a file's module path from the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct File {
    /// By the name that each brings into scope.
    uses: BTreeMap<String, Segments>,
    /// The paths in its code, and those of the traits and such that it imports for itself.
    paths: BTreeSet<Segments>,
}

/// Each file as `a::b`, with the files that it imports from.
pub fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut files = BTreeMap::new();
    read(&source.join("lib.rs"), source, Vec::new(), &mut files);
    let of = |(module, file): (&Segments, &File)| {
        let defining = file.paths.iter().filter_map(|path| resolve(module, path, &files)).filter(|it| it != module);
        (module.join("::"), defining.map(|it| it.join("::")).collect())
    };
    files.iter().map(of).collect()
}

fn read(path: &Path, folder: &Path, module: Segments, files: &mut BTreeMap<Segments, File>) {
    let items = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items;
    let has_children = items.iter().any(|item| matches!(item, Item::Mod(child) if child.content.is_none()));
    let mut file = File::default();
    for item in items.iter().filter(|item| !is_for_tests(item)) {
        match item {
            Item::Mod(child) if child.content.is_none() => {
                let name = child.ident.to_string();
                let path = Some(folder.join(format!("{name}.rs")))
                    .filter(|it| it.exists())
                    .unwrap_or(folder.join(&name).join("mod.rs"));
                read(&path, &folder.join(&name), [&module[..], &[name]].concat(), files);
            }
            Item::Use(item) => add_uses(&item.tree, Vec::new(), &mut file.uses),
            item => add_paths(item.to_token_stream(), &mut file.paths),
        }
    }
    // A parent also imports names only to pass them on.
    if !has_children {
        file.paths.extend(file.uses.values().cloned());
    }
    files.insert(module, file);
}

fn is_for_tests(item: &Item) -> bool {
    matches!(item, Item::Mod(child) if child.attrs.iter().any(|it| it.meta.to_token_stream().to_string() == "cfg (test)"))
}

fn add_uses(tree: &UseTree, mut path: Segments, uses: &mut BTreeMap<String, Segments>) {
    let (name, alias) = match tree {
        UseTree::Path(tree) => return add_uses(&tree.tree, [path, vec![tree.ident.to_string()]].concat(), uses),
        UseTree::Group(group) => return group.items.iter().for_each(|tree| add_uses(tree, path.clone(), uses)),
        UseTree::Glob(_) => return,
        UseTree::Name(tree) => (&tree.ident, None),
        UseTree::Rename(tree) => (&tree.ident, Some(tree.rename.to_string())),
    };
    path.extend(Some(name.to_string()).filter(|name| name != "self"));
    uses.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
}

/// Tokens show what is inside macros too.
fn add_paths(tokens: TokenStream, paths: &mut BTreeSet<Segments>) {
    let (mut path, mut between) = (Segments::new(), String::new());
    for token in tokens {
        match token {
            TokenTree::Ident(name) => {
                if between != "::" {
                    paths.insert(std::mem::take(&mut path));
                }
                // What follows a dot is a field or a method.
                path.extend(Some(name.to_string()).filter(|_| between != "."));
                between.clear();
            }
            TokenTree::Group(group) => {
                add_paths(group.stream(), paths);
                between.push(' ');
            }
            other => between += &other.to_string(),
        }
    }
    paths.insert(path);
}

/// The file that defines what `path` names in `module`. `None` for a module itself, and for another crate's item.
fn resolve(module: &[String], path: &[String], files: &BTreeMap<Segments, File>) -> Option<Segments> {
    let (first, rest) = path.split_first()?;
    let child = [module, std::slice::from_ref(first)].concat();
    match (first.as_str(), files[module].uses.get(first)) {
        ("crate", _) => resolve(&[], rest, files),
        ("super", _) => resolve(&module[..module.len() - 1], rest, files),
        ("self", _) => resolve(module, rest, files),
        _ if files.contains_key(&child) && !rest.is_empty() => resolve(&child, rest, files),
        (_, Some(used)) if used[0] != *first => {
            resolve(module, &[used, rest].concat(), files).filter(|it| it != module)
        }
        (_, Some(_)) => None,
        _ => (!files.contains_key(&child)).then(|| module.to_vec()),
    }
}
