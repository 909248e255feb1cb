//! usage: against_lld OBJECTS OBJECTS_FOR_LLD SCRATCH LLD...
//!
//! Prints the median milliseconds from objects in memory to a code object in memory: through the
//! library, and by writing them to SCRATCH, spawning ld.lld and reading its output.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use wild_amdgpu::Link;

const ROUNDS: usize = 201;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn read_folder(folder: &str) -> Outcome<Vec<(String, Vec<u8>)>> {
    let read = |entry: fs::DirEntry| Ok((entry.file_name().display().to_string(), fs::read(entry.path())?));
    fs::read_dir(folder)?.map(|entry| read(entry?)).collect()
}

fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, ours, theirs, scratch, lld, options @ ..] = &arguments[..] else {
        return Err("usage: against_lld OBJECTS OBJECTS_FOR_LLD SCRATCH LLD...".into());
    };
    let (ours, theirs, scratch) = (read_folder(ours)?, read_folder(theirs)?, Path::new(scratch));

    let in_process = || -> Outcome<Vec<u8>> {
        let link = ours.iter().fold(Link::new(), |link, (name, bytes)| link.bytes(name, &bytes[..]));
        Ok(link.run()?.code_object)
    };
    let spawned = || -> Outcome<Vec<u8>> {
        let mut command = Command::new(lld);
        command.args(options).args(["-shared", "-o", "spawned"]).current_dir(scratch);
        for (name, bytes) in &theirs {
            fs::write(scratch.join(name), bytes)?;
            command.arg(name);
        }
        if !command.status()?.success() {
            return Err("ld.lld failed".into());
        }
        Ok(fs::read(scratch.join("spawned"))?)
    };

    let contenders: [&dyn Fn() -> Outcome<Vec<u8>>; 2] = [&in_process, &spawned];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (contender, times) in contenders.iter().zip(&mut times) {
            let start = Instant::now();
            contender()?;
            times.push(start.elapsed());
        }
    }
    for mut times in times {
        times.sort();
        println!("{}", times[ROUNDS / 2].as_secs_f64() * 1e3);
    }
    Ok(())
}
