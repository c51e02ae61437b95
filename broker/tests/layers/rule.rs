//! Which of a crate's paths lead to a higher layer.

use std::collections::{BTreeMap, BTreeSet};

use crate::paths::{WrittenPath, paths};

pub(crate) struct Source {
    /// Relative to `src`.
    pub(crate) file: String,
    pub(crate) text: String,
}

impl Source {
    /// Empty for a crate's root.
    fn module(&self) -> Vec<&str> {
        let mut module: Vec<_> = self.file.trim_end_matches(".rs").split('/').collect();
        if matches!(module[..], ["lib" | "main"] | [.., "mod"]) {
            module.pop();
        }
        module
    }
}

/// The name at the crate's root that a path goes through, or `crate` for the root itself. `None` for a
/// path that starts from a name in scope, whose `use` is judged instead.
fn root_name<'a>(module: &[&'a str], path: &'a WrittenPath) -> Option<&'a str> {
    if !matches!(path.segments.first()?.as_str(), "crate" | "super" | "self") {
        return None;
    }
    let mut absolute = module.to_vec();
    absolute.extend(path.within.iter().map(String::as_str));
    for segment in &path.segments {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            name => absolute.push(name),
        }
    }
    Some(absolute.first().copied().unwrap_or("crate"))
}

/// Each name that the root imports, with the module or the other crate that it is from.
fn reexports(root: &Source) -> BTreeMap<String, String> {
    let mut origins = BTreeMap::new();
    for path in paths(&root.text).into_iter().filter(|path| path.is_use && path.within.is_empty()) {
        let names: Vec<_> = path.segments.iter().filter(|name| *name != "crate" && *name != "self").collect();
        if let (Some(origin), Some(name)) = (names.first(), path.alias.as_ref().or(names.last().copied()))
            && name != "*"
        {
            origins.insert(name.clone(), (*origin).clone());
        }
    }
    origins
}

/// One line for each breach of `layers`, which go from the top to the bottom.
pub(crate) fn violations(sources: &[Source], layers: &[&str]) -> Vec<String> {
    let modules: BTreeSet<_> = sources.iter().filter_map(|source| source.module().first().copied()).collect();
    let reexports = reexports(sources.iter().find(|source| source.file == "lib.rs").expect("the crate has a lib.rs"));
    let depth = |module: &str| layers.iter().position(|layer| *layer == module);

    let mut found = BTreeSet::new();
    found
        .extend(modules.iter().filter(|name| depth(name).is_none()).map(|name| format!("`{name}` is not in the list")));
    found.extend(layers.iter().filter(|name| !modules.contains(*name)).map(|name| format!("`{name}` does not exist")));
    for source in sources {
        let module = source.module();
        let Some(own) = module.first() else { continue };
        for path in paths(&source.text) {
            let Some(name) = root_name(&module, &path) else { continue };
            let place = format!("{}:{}", source.file, path.line);
            let target = modules.get(name).copied().or(reexports.get(name).map(String::as_str));
            match target {
                None => {
                    found.insert(format!("{place}: `{own}` imports `{name}` from the root, which is above all"));
                }
                Some(target) if depth(target).zip(depth(own)).is_some_and(|(theirs, ours)| theirs < ours) => {
                    found.insert(format!("{place}: `{own}` imports `{target}`, which is above it"));
                }
                Some(_) => {}
            }
        }
    }
    found.into_iter().collect()
}

mod tests {
    use super::*;

    const ROOT: &str = "mod top; mod middle; mod bottom;
        pub use top::{High, deep::Inner as Renamed}; pub use crate::bottom::Low; use std::io::Error; fn helper() {}";

    fn check(file: &str, text: &str, layers: &[&str]) -> Vec<String> {
        let files = [("lib.rs", ROOT), ("top.rs", ""), ("middle/other.rs", ""), ("bottom.rs", ""), (file, text)];
        violations(&files.map(|(file, text)| Source { file: file.to_owned(), text: text.to_owned() }), layers)
    }

    const LAYERS: &[&str] = &["top", "middle", "bottom"];

    #[test]
    fn an_upward_import_is_found_in_every_spelling() {
        for (file, text) in [
            ("middle/mod.rs", "use crate::top::High;"),
            ("middle/mod.rs", "use crate::{bottom::{self, Low}, top::deep::Inner};"),
            ("middle/mod.rs", "use {std::io, crate::top};"),
            ("middle/mod.rs", "use super::top::*;"),
            ("middle/a.rs", "use super::super::top;"),
            ("middle/a.rs", "use super::{other, super::top as t};"),
            ("middle/a/b.rs", "mod tests { use super::super::super::super::top; }"),
            ("middle/a.rs", "fn f() -> Vec<crate::top::High> { Vec::new() }"),
            ("middle/a.rs", "fn f() { g::<crate::top::High>() }"),
            ("middle/a.rs", "fn f() { println!(\"{}\", crate::top::NAME) }"),
            ("middle/a.rs", "macro_rules! m { () => { $crate::top::f() } }"),
            ("middle/a.rs", "use crate::High;"),
            ("middle/a.rs", "fn f(_: super::super::Renamed) {}"),
        ] {
            assert_eq!(check(file, text, LAYERS), [format!("{file}:1: `middle` imports `top`, which is above it")]);
        }
    }

    #[test]
    fn the_root_is_no_way_around() {
        for (text, name) in [("use crate::*;", "*"), ("use crate as root;", "crate"), ("use crate::helper;", "helper")]
        {
            let expected = format!("middle/a.rs:1: `middle` imports `{name}` from the root, which is above all");
            assert_eq!(check("middle/a.rs", text, LAYERS), [expected]);
        }
    }

    #[test]
    fn what_stays_level_or_goes_down_passes() {
        for text in [
            "use crate::{Error, Low, bottom::top, middle::other};",
            "use super::top; use self::top::x; use other_crate::top;",
            "mod tests { use super::super::top; use super::*; }",
            "pub(crate) struct A; pub(super) fn f() {}",
            "/// [`crate::top`]\nconst A: &str = \"crate::top\"; // crate::top",
        ] {
            assert_eq!(check("middle/a.rs", text, LAYERS), [""; 0], "{text}");
        }
    }

    #[test]
    fn the_list_has_to_name_exactly_the_modules() {
        assert_eq!(check("new.rs", "", LAYERS), ["`new` is not in the list"]);
        assert_eq!(check("middle/a.rs", "", &["top", "gone", "middle", "bottom"]), ["`gone` does not exist"]);
    }
}
