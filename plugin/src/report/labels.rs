//! Gives kernels short names that tell them apart.
//!
//! Long names can have one short form, as those of two launches of one lambda do. Each of them then gets the
//! words of its whole name that the fewest of the others have.

use super::Kernel;
use super::matching::stem;
use crate::base::names::shorten;
use hashbrown::HashMap;

const MOST_WORDS: usize = 3;
const LONGEST_WORD: usize = 32;

/// A word of a name, and how often it has come before.
type Word<'a> = (&'a str, usize);

/// Only kernels that have one name in the source, or names with the same words, get the same label.
pub fn of_kernels(kernels: &[Kernel]) -> Vec<String> {
    let mut labels: Vec<String> = kernels.iter().map(|kernel| shorten(&kernel.demangled_name)).collect();
    let mut by_label = HashMap::<String, Vec<usize>>::new();
    for (position, label) in labels.iter().enumerate() {
        by_label.entry_ref(label).or_default().push(position);
    }
    for members in by_label.values().filter(|members| members.len() > 1) {
        let names: Vec<Vec<Word>> =
            members.iter().map(|&member| words(stem(&kernels[member].demangled_name))).collect();
        let mut holders = HashMap::<Word, usize>::new();
        for &word in names.iter().flatten() {
            *holders.entry(word).or_default() += 1;
        }
        for (&member, mut name) in members.iter().zip(names) {
            name.retain(|word| holders[word] < members.len());
            name.sort_by_key(|word| holders[word]);
            let mut telling = Vec::new();
            for (word, _) in name {
                if telling.len() < MOST_WORDS && !telling.contains(&word) {
                    telling.push(word);
                }
            }
            if !telling.is_empty() {
                labels[member] += &format!(" [{}]", telling.join(" "));
            }
        }
    }
    labels
}

fn words(name: &str) -> Vec<Word<'_>> {
    let mut counts = HashMap::<&str, usize>::new();
    let mut words = Vec::new();
    for word in name.split(|character: char| !character.is_alphanumeric() && !"_$#".contains(character)) {
        if (1..=LONGEST_WORD).contains(&word.len()) {
            let count = counts.entry(word).or_default();
            words.push((word, *count));
            *count += 1;
        }
    }
    words
}
