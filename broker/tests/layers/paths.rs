//! Finds the paths that a file writes. It reads tokens, not a syntax tree, so it also sees those in macros.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// One path. A group such as `a::{b, c::d}` gives one for each member.
#[derive(Debug, Clone)]
pub(crate) struct WrittenPath {
    /// The inline modules around it, outermost first.
    pub(crate) within: Vec<String>,
    pub(crate) segments: Vec<String>,
    /// What follows `as`.
    pub(crate) alias: Option<String>,
    pub(crate) is_use: bool,
    pub(crate) line: usize,
}

pub(crate) fn paths(text: &str) -> Vec<WrittenPath> {
    let mut found = Vec::new();
    scan(text.parse().expect("the file is Rust"), &[], false, &mut found);
    found
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

fn scan(stream: TokenStream, within: &[String], starts_in_use: bool, found: &mut Vec<WrittenPath>) {
    let tokens: Vec<_> = stream.into_iter().collect();
    let (mut rest, mut is_use) = (&tokens[..], starts_in_use);
    while let [first, after @ ..] = rest {
        rest = match rest {
            [TokenTree::Ident(word), TokenTree::Ident(name), TokenTree::Group(body), after @ ..] if word == "mod" => {
                scan(body.stream(), &[within, &[name.to_string()]].concat(), false, found);
                after
            }
            [TokenTree::Ident(word), ..] if word == "use" => {
                is_use = true;
                after
            }
            [TokenTree::Ident(word), ..] => {
                let line = word.span().start().line;
                let start = WrittenPath { within: within.to_vec(), segments: Vec::new(), alias: None, is_use, line };
                read_path(rest, start, found)
            }
            [TokenTree::Group(group), ..] => {
                scan(group.stream(), within, is_use, found);
                after
            }
            _ => {
                is_use &= !is_punct(first, ';');
                after
            }
        };
    }
}

/// Reads the rest of `path` from the front of `tokens`, and returns the tokens that follow it.
fn read_path<'a>(tokens: &'a [TokenTree], mut path: WrittenPath, found: &mut Vec<WrittenPath>) -> &'a [TokenTree] {
    let rest = match tokens {
        [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
            let members: Vec<_> = group.stream().into_iter().collect();
            for member in members.split(|token| is_punct(token, ',')).filter(|member| !member.is_empty()) {
                read_path(member, path.clone(), found);
            }
            return rest;
        }
        [TokenTree::Ident(name), rest @ ..] => {
            path.segments.push(name.to_string());
            match rest {
                [a, b, rest @ ..] if is_punct(a, ':') && is_punct(b, ':') => return read_path(rest, path, found),
                [TokenTree::Ident(word), TokenTree::Ident(alias), rest @ ..] if path.is_use && word == "as" => {
                    path.alias = Some(alias.to_string());
                    rest
                }
                _ => rest,
            }
        }
        [star, rest @ ..] if is_punct(star, '*') => {
            path.segments.push("*".to_owned());
            rest
        }
        // Generic arguments, as in `a::<B>`.
        _ => tokens,
    };
    // Outside `use`, one word is a keyword, a local name, or a visibility such as `pub(crate)`.
    if path.is_use || path.segments.len() > 1 {
        found.push(path);
    }
    rest
}
