//! Linker scripts. `INCLUDE` is expanded, and the commands that act as options are taken out. The rest,
//! such as `SECTIONS`, goes to wild as it was written.

use super::lexer::{Token, Tokens};
use super::symbols::Versions;
use crate::base::options::InputName;
use crate::elf::{Parsed, text};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

const MAX_NESTING: usize = 16;
/// A few small files that include each other many times can expand without limit.
const MAX_INCLUDES: usize = 1024;

#[derive(Default)]
pub struct Script {
    pub for_wild: Vec<u8>,
    /// `INPUT` and `GROUP`: each file, and whether it is in `AS_NEEDED`.
    pub inputs: Vec<(InputName, bool)>,
    /// `SEARCH_DIR`
    pub library_paths: Vec<PathBuf>,
    /// `EXTERN`
    pub undefined: Vec<String>,
    /// The contents of each `VERSION`, as a version script.
    pub version_scripts: Vec<Vec<u8>>,
    includes: usize,
    /// The included file that is being read, for errors.
    current_include: Option<PathBuf>,
}

/// Reads a file that a script includes. It also gets the folders that the script has added so far.
pub type Include<'a> = &'a dyn Fn(&Path, &[PathBuf]) -> Parsed<Vec<u8>>;

pub fn read(contents: &[u8], include: Include) -> Parsed<Script> {
    let mut script = Script::default();
    match (script.add(contents, include, 0, 0), &script.current_include) {
        (Ok(()), _) => Ok(script),
        (Err(problem), Some(file)) => Err(format!("{}: {problem}", file.display())),
        (Err(problem), None) => Err(problem),
    }
}

fn path(token: Token<'_>) -> &Path {
    Path::new(OsStr::from_bytes(token.unquoted()))
}

impl Script {
    /// `depth` counts the braces around the text, and `nesting` the files.
    fn add(&mut self, contents: &[u8], include: Include, mut depth: usize, nesting: usize) -> Parsed<()> {
        let tokens = &mut Tokens::new(contents)?;
        let mut is_in_statement = false;
        while let Some(token) = tokens.pop() {
            match token.text {
                b"INCLUDE" => {
                    let name = path(tokens.word()?);
                    self.includes += 1;
                    if nesting == MAX_NESTING || self.includes > MAX_INCLUDES {
                        return Err(format!(
                            "INCLUDE goes past the limit of {MAX_NESTING} levels or {MAX_INCLUDES} files; does {} include itself?",
                            name.display()
                        ));
                    }
                    let included = include(name, &self.library_paths)?;
                    self.for_wild.push(b'\n');
                    let outer = self.current_include.replace(name.to_owned());
                    self.add(&included, include, depth, nesting + 1)?;
                    self.current_include = outer;
                    self.for_wild.push(b'\n');
                }
                _ if depth == 0 && !is_in_statement && self.add_command(token, tokens)? => {}
                b";" if depth == 0 && !is_in_statement => {}
                _ => {
                    depth += usize::from(token.text == b"{");
                    depth = depth.saturating_sub(usize::from(token.text == b"}"));
                    is_in_statement = depth == 0
                        && !matches!(token.text, b";" | b"}" | b")")
                        && (is_in_statement || token.text.contains(&b'='));
                    self.copy(token);
                }
            }
        }
        Ok(())
    }

    /// Wild needs spaces around the `=` of an assignment.
    fn copy(&mut self, token: Token) {
        self.for_wild.extend(token.is_spaced.then_some(b' '));
        let name_length = token
            .text
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(byte))
            .count();
        match token.text.split_at(name_length) {
            (name @ [_, ..], [b'=', value @ ..]) if !value.starts_with(b"=") => {
                self.for_wild.extend([name, b" = ", value].concat())
            }
            _ => self.for_wild.extend(token.text),
        }
    }

    /// False if the token starts no command that needs our help.
    fn add_command(&mut self, command: Token, tokens: &mut Tokens) -> Parsed<bool> {
        match command.text {
            b"INPUT" | b"GROUP" | b"STARTUP" => self.add_inputs(tokens, false)?,
            b"SEARCH_DIR" => {
                self.library_paths.extend(arguments(tokens)?.into_iter().map(|token| path(token).to_owned()))
            }
            b"EXTERN" => self
                .undefined
                .extend(arguments(tokens)?.into_iter().map(|token| text(token.unquoted()).into_owned())),
            b"OUTPUT_ARCH" | b"OUTPUT_FORMAT" | b"TARGET" | b"NOCROSSREFS" | b"NOCROSSREFS_TO" => {
                _ = arguments(tokens)?
            }
            b"OUTPUT" => return Err("OUTPUT is not supported; name the output with -o".into()),
            b"VERSION" => {
                let mut versions = Versions::default();
                tokens.expect("{")?;
                while !tokens.take_if("}") {
                    versions.add_version(tokens)?;
                }
                self.version_scripts.push(versions.to_version_script());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_inputs(&mut self, tokens: &mut Tokens, is_as_needed: bool) -> Parsed<()> {
        tokens.expect("(")?;
        while !tokens.take_if(")") {
            if !is_as_needed && tokens.take_if("AS_NEEDED") {
                self.add_inputs(tokens, true)?;
            } else if !tokens.take_if(",") {
                let word = tokens.word()?;
                let name = match word.unquoted().strip_prefix(b"-l") {
                    Some(library) => InputName::Library(text(library).into_owned()),
                    None => InputName::Path(path(word).to_owned()),
                };
                self.inputs.push((name, is_as_needed));
            }
        }
        Ok(())
    }
}

/// The words between parentheses, with or without commas.
fn arguments<'a>(tokens: &mut Tokens<'a>) -> Parsed<Vec<Token<'a>>> {
    tokens.expect("(")?;
    let mut words = Vec::new();
    while !tokens.take_if(")") {
        if !tokens.take_if(",") {
            words.push(tokens.word()?);
        }
    }
    Ok(words)
}
