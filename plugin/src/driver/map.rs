//! The file that `-Map` asks for, in the layout of ld.lld's.

use crate::base::options::Options;
use crate::base::text::printable;
use crate::elf::text;
use libwild::hook::PlacedSection;

pub fn format(sections: &[PlacedSection], options: &Options) -> String {
    let mut map = String::from("             VMA              LMA     Size Align Out     In      Symbol\n");
    let mut line = |address: u64, size: u64, alignment: u64, indent: usize, name: &str| {
        map += &format!(
            "{address:16x} {address:16x} {size:8x} {alignment:5} {:indent$}{}\n",
            "",
            printable(name)
        );
    };
    for section in sections {
        line(section.address, section.size, section.alignment, 0, &text(section.name));
        let mut inputs: Vec<_> = section.inputs.iter().collect();
        inputs.sort_by_key(|input| input.address);
        for input in inputs {
            line(
                input.address,
                input.size,
                input.alignment,
                8,
                &format!("{}:({})", input.object, text(input.name)),
            );
            let mut symbols: Vec<_> = input.symbols.iter().collect();
            symbols.sort_by_key(|symbol| symbol.address);
            for symbol in symbols {
                line(symbol.address, symbol.size, 1, 16, &options.readable(symbol.name));
            }
        }
    }
    map
}
