//! The C preprocessor. Tokens keep their places, so that errors point through includes and macros.

mod condition;
mod lex;
mod macros;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use intercrop_wire::file::read_source;

use crate::Options;
use crate::source::{File, Report, Span};
pub use lex::{Kind, Token};
use macros::Macros;

const MAX_INCLUDE_DEPTH: usize = 64;
const MAX_FILES: usize = 10_000;
const MAX_SOURCE_BYTES: usize = 16 << 20;

const BUILT_IN: [(&str, &str); 5] = [
    ("weave.p4", include_str!("../../include/weave.p4")),
    ("tofino/constants.p4", include_str!("../../include/tofino/constants.p4")),
    ("tofino/intrinsic_metadata.p4", include_str!("../../include/tofino/intrinsic_metadata.p4")),
    ("tofino/primitives.p4", include_str!("../../include/tofino/primitives.p4")),
    ("tofino/stateful_alu_blackbox.p4", include_str!("../../include/tofino/stateful_alu_blackbox.p4")),
];
const P4_16_INCLUDES: [&str; 7] =
    ["core.p4", "v1model.p4", "psa.p4", "pna.p4", "tna.p4", "t2na.p4", "ebpf_model.p4"];

#[derive(Default)]
pub struct Output {
    pub tokens: Vec<Token>,
    /// The words of each `@pragma` line.
    pub pragmas: Vec<Vec<Token>>,
    /// It includes a P4-16 architecture. Nothing after that was read.
    pub is_p4_16: bool,
}

struct Preprocessor<'a> {
    main: &'a Path,
    options: &'a Options,
    report: &'a mut Report,
    macros: Macros,
    once: HashSet<PathBuf>,
    bytes: usize,
    stopped: bool,
    output: Output,
}

struct Conditional {
    opened_at: Span,
    active: bool,
    /// No later branch may be taken.
    settled: bool,
    had_else: bool,
}

pub fn run(path: &Path, text: &str, options: &Options, report: &mut Report) -> Output {
    let (macros, once, output) = Default::default();
    let mut this =
        Preprocessor { main: path, options, report, macros, once, bytes: 0, stopped: false, output };
    let main = this.load(path, text, None);
    let define = |line: &String| match line.split_once('=') {
        Some((name, value)) => format!("#define {name} {value}\n"),
        None => format!("#define {line} 1\n"),
    };
    let command_line = Path::new("<command line>");
    let defines = this.load(command_line, &options.defines.iter().map(define).collect::<String>(), None);
    this.process(command_line, &defines, 0);
    this.process(path, &main, 0);
    this.output
}

impl Preprocessor<'_> {
    fn load(&mut self, path: &Path, text: &str, included_at: Option<Span>) -> Vec<Token> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        self.bytes += text.len();
        let file = File { name: path.display().to_string(), text: text.as_str().into(), included_at };
        self.report.files.push(file);
        lex::tokens(&text, self.report.files.len() as u32 - 1, self.report)
    }

    fn process(&mut self, path: &Path, tokens: &[Token], depth: usize) {
        let mut open: Vec<Conditional> = Vec::new();
        let mut text = Vec::new();
        for line in tokens.chunk_by(|_, next| !next.starts_line) {
            if self.stopped {
                return;
            }
            if line[0].is("#") {
                self.flush(&mut text);
                self.directive(path, line, &mut open, depth);
            } else if open.last().is_none_or(|branch| branch.active) {
                let pragma = line.windows(2).position(|pair| pair[0].is("@") && pair[1].is("pragma"));
                text.extend_from_slice(&line[..pragma.unwrap_or(line.len())]);
                self.output.pragmas.extend(pragma.map(|at| line[at + 2..].to_vec()));
            }
        }
        self.flush(&mut text);
        if let Some(branch) = open.last().filter(|_| !self.stopped) {
            self.report.fail(branch.opened_at, "this conditional never ends", "add `#endif`");
        }
    }

    fn flush(&mut self, text: &mut Vec<Token>) {
        let expanded = self.expand(std::mem::take(text));
        self.output.tokens.extend(expanded);
    }

    fn expand(&mut self, tokens: Vec<Token>) -> Vec<Token> {
        let expanded = self.macros.expand(tokens, self.report, 0);
        self.stopped |= expanded.is_none();
        expanded.unwrap_or_default()
    }

    fn directive(&mut self, path: &Path, line: &[Token], open: &mut Vec<Conditional>, depth: usize) {
        let [_, word, rest @ ..] = line else { return };
        let active = open.last().is_none_or(|branch| branch.active);
        match &*word.text {
            "if" | "ifdef" | "ifndef" => {
                let holds = active && self.holds(word, rest);
                open.push(Conditional {
                    opened_at: word.span,
                    active: holds,
                    settled: holds || !active,
                    had_else: false,
                });
            }
            "elif" | "else" => match open.last_mut().filter(|branch| !branch.had_else) {
                Some(branch) => {
                    branch.had_else = word.is("else");
                    branch.active = !branch.settled && (branch.had_else || self.holds(word, rest));
                    branch.settled |= branch.active;
                }
                None => self.stray(word),
            },
            "endif" => open.pop().map_or_else(|| self.stray(word), drop),
            _ if !active => {}
            "define" => drop(self.macros.define(word, rest, self.report)),
            "undef" => rest.iter().take(1).for_each(|name| self.macros.forget(name)),
            "include" => drop(self.include(path, word, rest, depth)),
            "error" => self.report.fail(word.span, format!("#error {}", lex::spell(rest)), ""),
            "warning" => self.report.warn(word.span, format!("#warning {}", lex::spell(rest)), ""),
            "pragma" if rest.first().is_some_and(|first| first.is("once")) => {
                self.once.insert(identity(path));
            }
            // Line markers are left by another preprocessor. Errors name this file's own lines.
            "pragma" | "line" => {}
            _ if word.kind == Kind::Number => {}
            other => {
                let known =
                    ["define", "undef", "include", "if", "ifdef", "ifndef", "elif", "else", "endif", "error"];
                self.report.unknown::<()>(word.span, "directive", other, known);
            }
        }
    }

    fn stray(&mut self, word: &Token) {
        self.report.fail(
            word.span,
            format!("this `#{}` belongs to no `#if`", word.text),
            "remove it, or add the `#if`",
        );
    }

    fn holds(&mut self, word: &Token, rest: &[Token]) -> bool {
        if word.is("ifdef") || word.is("ifndef") {
            let name = rest
                .first()
                .or_else(|| self.report.error(word.span, "a name is missing", "write `#ifdef NAME`"));
            return name.is_some_and(|name| self.macros.knows(name) == word.is("ifdef"));
        }
        let tokens = self.expand(condition::resolve_defined(rest, |name| self.macros.knows(name)));
        let hint = "use whole numbers, `defined(NAME)` and C's operators, and do not divide by zero";
        condition::evaluate(&tokens)
            .or_else(|| self.report.error(word.span, "this condition cannot be evaluated", hint))
            .unwrap_or(false)
    }

    fn include(&mut self, from: &Path, word: &Token, rest: &[Token], depth: usize) -> Option<()> {
        let is_macro = rest.first().is_some_and(|first| first.kind == Kind::Name);
        let spelled = lex::spell(&if is_macro { self.expand(rest.to_vec()) } else { rest.to_vec() });
        let between = |open, close| Some(spelled.strip_prefix(open)?.split_once(close)?.0);
        let Some(name) = between('"', '"').or(between('<', '>')) else {
            return self.report.error(word.span, "a file name is missing", "write `#include \"file.p4\"`");
        };
        if P4_16_INCLUDES.contains(&name) && spelled.starts_with('<') {
            (self.output.is_p4_16, self.stopped) = (true, true);
            return None;
        }
        if depth >= MAX_INCLUDE_DEPTH || self.report.files.len() >= MAX_FILES || self.bytes > MAX_SOURCE_BYTES
        {
            self.stopped = true;
            let text =
                format!("includes exceed a limit: {MAX_INCLUDE_DEPTH} deep, {MAX_FILES} files or 16 MiB");
            return self.report.error(
                word.span,
                text,
                "a file that includes itself needs an `#ifndef` guard",
            );
        }
        let folders = from.parent().into_iter().chain(self.options.include_dirs.iter().map(PathBuf::as_path));
        let folders = folders.chain(self.main.parent());
        // Only regular files, since reading a pipe or a terminal might never end.
        let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
        let (path, text) = match (found, BUILT_IN.iter().find(|(known, _)| *known == name)) {
            (Some(path), _) => match read_source(&path) {
                Ok(text) => {
                    self.report.includes.push(path.clone());
                    (path, text)
                }
                Err(error) => return self.report.error(word.span, error.to_string(), ""),
            },
            (None, Some((_, text))) => (Path::new("<built in>").join(name), (*text).to_owned()),
            (None, None) => {
                let hint = "it is sought beside this file, in each `-I` folder, beside the program, and among the built-in files: `weave.p4` and those of `tofino/`";
                return self.report.error(word.span, format!("cannot find the include `{name}`"), hint);
            }
        };
        if !self.once.contains(&identity(&path)) {
            let tokens = self.load(&path, &text, Some(word.span));
            self.process(&path, &tokens, depth + 1);
        }
        Some(())
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
