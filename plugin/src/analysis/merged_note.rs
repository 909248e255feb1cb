//! Joins the objects' metadata into one note. AMD's reader drops the kernels of a second note
//! whose version or printf list differs from the first's.

use super::objects::Objects;
use crate::base::error::{Error, ErrorKind, Result};
use crate::elf::metadata::{KERNELS, PRINTF, TARGET};
use crate::elf::msgpack::Writer;
use crate::elf::{note, text};
use hashbrown::{HashMap, HashSet};
use std::collections::BTreeMap;

/// Puts the note's header and the document's other keys around `count` encoded kernel entries.
pub fn wrap<'data>(
    objects: &Objects<'_, 'data>,
    count: u32,
    entries: impl Iterator<Item = &'data [u8]>,
) -> Result<Vec<&'data [u8]>> {
    let mut others = BTreeMap::new();
    for (key, value) in objects.distinct(|summary| &summary.metadata.others) {
        others.entry(key).or_insert(value);
    }
    let printf = join_printf(objects)?;
    let target = objects
        .summaries
        .iter()
        .find_map(|summary| summary.metadata.target)
        .map(|stated| merged_target(objects, stated));

    let mut head = Vec::new();
    let mut writer = Writer(&mut head);
    writer.map(1 + u32::from(!printf.is_empty()) + u32::from(target.is_some()) + others.len() as u32);
    writer.string(KERNELS);
    writer.array(count);

    let mut tail = Vec::new();
    let mut writer = Writer(&mut tail);
    if !printf.is_empty() {
        writer.string(PRINTF);
        writer.array(printf.len() as u32);
        printf.iter().for_each(|format| writer.string(format));
    }
    if let Some(target) = target {
        writer.string(TARGET);
        writer.string(target.as_bytes());
    }
    for (key, value) in others {
        writer.string(key);
        writer.0.extend_from_slice(value);
    }

    let mut pieces = vec![&[][..], objects.link.keep(&head)];
    pieces.extend(entries);
    pieces.push(objects.link.keep(&tail));
    let size: usize = pieces.iter().map(|piece| piece.len()).sum();
    let too_large = |_| {
        Error::new(
            ErrorKind::ResourceLimit,
            "the metadata is over the limit of 4 GiB; link fewer kernels into each code object",
        )
    };
    pieces[0] = objects.link.keep(&note::metadata_header(size.try_into().map_err(too_large)?));
    pieces.push(note::padding(size));
    Ok(pieces)
}

/// Keeps the compiler's spelling of the triple, and puts the link's features after it.
fn merged_target(objects: &Objects, stated: &[u8]) -> String {
    let stated = text(stated);
    let triple = stated.split(':').next().and_then(|id| id.strip_suffix(objects.target.name));
    format!("{}{}", triple.unwrap_or("amdgcn-amd-amdhsa--"), objects.target.id())
}

/// A format starts with its id and a colon. HIP's all have id 0, and are told apart by a hash.
fn join_printf<'data>(objects: &Objects<'_, 'data>) -> Result<Vec<&'data [u8]>> {
    let mut joined = Vec::new();
    let mut seen = HashSet::new();
    let mut by_id = HashMap::new();
    for (object, summary) in objects.summaries.with_ids() {
        for &format in summary.metadata.printf.iter().filter(|&&format| seen.insert(format)) {
            joined.push(format);
            let id = format.split(|&byte| byte == b':').next().unwrap_or_default();
            if id != b"0"
                && let Some((other_object, other)) = by_id.insert(id, (object, format))
            {
                let message = format!(
                    "printf id {} is {:?} in {} but {:?} in {}; OpenCL numbers formats in each file, so compile the files that print to bitcode with -flto, or as one module",
                    text(id),
                    text(other),
                    objects.file_name(other_object),
                    text(format),
                    objects.file_name(object),
                );
                return Err(Error::new(ErrorKind::IncompatibleInputs, message));
            }
        }
    }
    Ok(joined)
}
