//! Reads the README and the pages under docs/.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    /// From the root of the source tree.
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    pub inline_code: Vec<Placed>,
    pub links: Vec<Placed>,
    pub headings: Vec<String>,
}

pub struct Placed {
    /// `FILE:LINE`
    pub place: String,
    pub text: String,
}

pub struct Block {
    pub place: String,
    /// Empty for an indented block.
    pub language: String,
    pub text: String,
}

/// One line that the reader types.
pub struct Typed {
    /// As in `leaf1$ `, which stands for a machine of the reader's own.
    pub names_a_machine: bool,
    pub command: String,
    pub shown_output: Vec<String>,
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

impl Page {
    pub fn all() -> Vec<Self> {
        let names = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
        let mut paths: Vec<_> = names.map(|name| Path::new("docs").join(name)).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
        paths.push("README.md".into());
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    pub fn read(path: &Path) -> Self {
        let source = fs::read_to_string(root().join(path)).unwrap();
        let mut page = Self { path: path.to_owned(), ..Self::default() };
        let mut text = String::new();
        for (event, range) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            let place = || format!("{}:{}", path.display(), source[..range.start].matches('\n').count() + 1);
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    let language = match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    page.blocks.push(Block { place: place(), language, text: String::new() });
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(Placed { place: place(), text: dest_url.into_string() });
                }
                Event::Text(more) => text += &more,
                Event::Code(code) => {
                    text += &code;
                    page.inline_code.push(Placed { place: place(), text: code.into_string() });
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().text = text.clone(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                _ => {}
            }
        }
        page
    }
}

impl Block {
    /// Every line of an `sh` or unlabelled block, and those after a prompt in a `console` block.
    pub fn typed(&self) -> Vec<Typed> {
        let mut typed: Vec<Typed> = Vec::new();
        for line in self.text.replace("\\\n", "").lines().filter(|line| !line.trim().is_empty()) {
            let prompted = line.split_once("$ ").filter(|(name, _)| name.chars().all(char::is_alphanumeric));
            let (machine, command) = match (self.language.as_str(), prompted) {
                ("console" | "", Some(prompted)) => prompted,
                ("sh" | "", _) => ("", line),
                ("console", None) => {
                    let last = typed.last_mut().unwrap_or_else(|| panic!("{}: no prompt", self.place));
                    last.shown_output.push(line.to_owned());
                    continue;
                }
                _ => break,
            };
            typed.push(Typed {
                names_a_machine: !machine.is_empty(),
                command: command.to_owned(),
                shown_output: Vec::new(),
            });
        }
        typed
    }

    /// The file that the reader is to save it in, which a comment on its first line names.
    pub fn file_name(&self) -> Option<&str> {
        let comment = self.text.strip_prefix("# ").or(self.text.strip_prefix("// "))?;
        let word = comment.split([',', '\n']).next()?;
        (!word.contains([' ', '/']) && word.contains('.')).then_some(word)
    }
}
