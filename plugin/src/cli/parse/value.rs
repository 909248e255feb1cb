//! The value of an option.

use crate::base::error::Result;
use crate::cli::usage;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// The rest of the argument, or else the next one.
pub struct Value<'a> {
    pub option: &'a str,
    pub attached: Option<&'a OsStr>,
    pub following: &'a mut std::vec::IntoIter<OsString>,
    /// The length of the value, once it has been taken as a path.
    pub path_length: Option<usize>,
}

impl Value<'_> {
    fn take(&mut self) -> Result<OsString> {
        let value = self.attached.take().map(OsStr::to_owned).or_else(|| self.following.next());
        value.filter(|value| !value.is_empty()).ok_or_else(|| usage(format!("{} needs a value", self.option)))
    }

    /// A file's name need not be text.
    pub fn path(&mut self) -> Result<PathBuf> {
        let value = self.take()?;
        self.path_length = Some(value.len());
        Ok(value.into())
    }

    pub fn text(&mut self) -> Result<String> {
        self.take()?.into_string().map_err(|value| usage(format!("{}: {value:?} is not UTF-8", self.option)))
    }

    /// For an option whose value can be left out, and so has to be attached.
    pub fn optional_path(&mut self) -> Result<Option<PathBuf>> {
        self.attached.is_some().then(|| self.path()).transpose()
    }

    /// `NAME=VALUE`
    pub fn pair(&mut self) -> Result<(String, String)> {
        let text = self.text()?;
        let pair =
            text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
        pair.ok_or_else(|| usage(format!("{}: '{text}' is not of the form NAME=VALUE", self.option)))
    }

    pub fn number(&mut self, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        let text = self.text()?;
        self.parse_number(&text, range)
    }

    /// Hexadecimal, or decimal with or without a unit.
    pub fn parse_number(&self, text: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        let lower = text.to_ascii_lowercase();
        let number = match lower.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None => parse_size(&lower),
        };
        let expected = || {
            usage(format!(
                "{}: '{text}' is not a number from {} to {}",
                self.option,
                range.start(),
                range.end()
            ))
        };
        number.filter(|number| range.contains(number)).ok_or_else(expected)
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
        let chosen = choices.iter().find(|(name, _)| *name == text);
        chosen
            .map(|(_, meaning)| *meaning)
            .ok_or_else(|| usage(format!("{}: '{text}' is not supported; use {}", self.option, names())))
    }
}

/// Such as `512`, `1.5g`, `10gb` or `2 tib`. Every unit is a power of 1024, however it is spelt.
fn parse_size(text: &str) -> Option<u64> {
    let unit_start =
        text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let scale: u64 = match unit.trim_start() {
        "" | "b" => return number.parse().ok(),
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => 1 << 40,
        _ => return None,
    };
    let size = number.parse::<f64>().ok()? * scale as f64;
    (size < u64::MAX as f64).then_some(size as u64)
}

#[test]
fn sizes_are_read_as_people_write_them() {
    assert_eq!(parse_size("1.5g"), Some(1_610_612_736));
    assert_eq!(parse_size("10gb"), Some(10_737_418_240));
    assert_eq!(parse_size("64 kib"), Some(65_536));
    assert_eq!(parse_size("18446744073709551615"), Some(u64::MAX));
    for wrong in ["1.5", "g", "1.2.3g", "-1g", "5x", "99999999999t"] {
        assert_eq!(parse_size(wrong), None, "{wrong}");
    }
}
