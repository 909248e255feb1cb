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
}

impl Value<'_> {
    /// A file's name need not be text.
    pub fn path(&mut self) -> Result<PathBuf> {
        let value = self.attached.take().map(OsStr::to_owned).or_else(|| self.following.next());
        value
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
            .ok_or_else(|| usage(format!("{} needs a value", self.option)))
    }

    pub fn text(&mut self) -> Result<String> {
        let value = self.path()?.into_os_string();
        value.into_string().map_err(|it| usage(format!("{}: {it:?} is not UTF-8", self.option)))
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

    /// Decimal or hexadecimal, with K, M or G for powers of 1024.
    pub fn parse_number(&self, text: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64> {
        let lower = text.to_ascii_lowercase();
        let number = if let Some(hex) = lower.strip_prefix("0x") {
            u64::from_str_radix(hex, 16).ok()
        } else {
            let (digits, unit) =
                lower.split_at(lower.find(|it: char| !it.is_ascii_digit()).unwrap_or(lower.len()));
            let power = ["", "k", "m", "g"]
                .iter()
                .position(|it| unit == *it || !it.is_empty() && unit.strip_suffix("ib") == Some(it));
            digits
                .parse::<u64>()
                .ok()
                .zip(power)
                .and_then(|(number, power)| number.checked_mul(1 << (10 * power)))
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
            .map(|(_, it)| *it)
            .ok_or_else(|| usage(format!("{}: '{text}' is not supported; use {}", self.option, names())))
    }
}
