//! Symbols' names for people: demangled, and shortened where a template's has thousands of characters.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use std::fmt;

/// A name of this length is left as it is.
const LONGEST: usize = 72;
/// The demangler's own limits on recursion are too low for nested templates and lambdas.
const DEEPEST_NESTING: u32 = 320;
/// Each substitution can double a name, so a short symbol could fill all memory.
const LONGEST_DEMANGLED: usize = 1 << 18;
/// What follows the name of the function in that of an OpenMP kernel.
const REGION: &str = " [target region, line ";

/// The parts of an OpenMP kernel's name, `__omp_offloading_DEVICE_INODE_FUNCTION_lLINE[_COUNT]`.
/// The things that belong to a kernel have its name with more at the end.
#[derive(Debug, PartialEq, Eq)]
pub struct Region<'a> {
    /// `DEVICE_INODE`, of the file with the pragma.
    pub file_id: &'a str,
    /// Mangled.
    pub function: &'a str,
    pub line: u32,
    /// Tells apart the regions of one line. The first has 0.
    pub count: u32,
    /// Empty for the kernel itself, or such as `_omp_outlined` or `_kernel_environment`.
    pub suffix: &'a str,
}

impl<'a> Region<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let name = name.strip_prefix("__omp_offloading_")?;
        let (file_id_end, _) = name.match_indices('_').nth(1)?;
        let (file_id, rest) = (&name[..file_id_end], &name[file_id_end + 1..]);
        for (position, mark) in rest.rmatch_indices("_l") {
            if let Some((line, after_line)) = leading_number(&rest[position + mark.len()..]) {
                let counted = after_line.strip_prefix('_').and_then(leading_number);
                let (count, suffix) = counted.unwrap_or((0, after_line));
                return Some(Self { file_id, function: &rest[..position], line, count, suffix });
            }
        }
        None
    }
}

fn leading_number(text: &str) -> Option<(u32, &str)> {
    let rest = text.trim_start_matches(|character: char| character.is_ascii_digit());
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

/// A name as users wrote it, or as it is if it is not mangled.
pub fn demangle(name: &str) -> String {
    let name = without_tags(name);
    // The compiler gathers a function's own LDS into one variable named after the function.
    for prefix in ["__amdgpu_lds.", "__amdgpu_named_barrier."] {
        if let Some(function) = name.strip_prefix(prefix) {
            return format!("{prefix}{}", demangle_symbol(function));
        }
    }
    let Some(Region { function, line, count, suffix, .. }) = Region::parse(name) else {
        return demangle_symbol(name);
    };
    let count = if count == 0 { String::new() } else { format!(" #{}", u64::from(count) + 1) };
    let part = if suffix.is_empty() { String::new() } else { format!(", {}", suffix.trim_matches('_')) };
    format!("{}{REGION}{line}{count}{part}]", demangle_symbol(function))
}

/// To share a local symbol between units, the linker adds a dot and 16 digits to its name. Clang's own hash stays.
fn without_tags(mut name: &str) -> &str {
    while let Some((start, tag)) = name.rsplit_once('.')
        && tag.len() == 16
        && tag.bytes().all(|digit| digit.is_ascii_hexdigit())
        && !start.ends_with(".intern")
        && !start.ends_with(".static")
    {
        name = start;
    }
    name
}

fn demangle_symbol(name: &str) -> String {
    // Rust's older mangling looks like that of C++, but ends with a hash.
    let has_hash = name.len().checked_sub(20).and_then(|start| name.get(start..start + 3)) == Some("17h");
    if (name.starts_with("_R") || has_hash)
        && let Ok(rust) = rustc_demangle::try_demangle(name)
    {
        return format!("{rust:#}");
    }
    // What the compiler has added after a dot stays as it is.
    let (mangled, suffix) = name.split_at(name.find('.').unwrap_or(name.len()));
    match demangle_cpp(mangled).or_else(|| demangle_fortran(mangled)) {
        Some(demangled) => demangled + suffix,
        None => name.to_owned(),
    }
}

fn demangle_cpp(name: &str) -> Option<String> {
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text;
            if self.0.len() > LONGEST_DEMANGLED { Err(fmt::Error) } else { Ok(()) }
        }
    }
    // Without this the demangler would take a name such as `f` for a type.
    if !name.starts_with("_Z") {
        return None;
    }
    let symbol =
        Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(DEEPEST_NESTING)).ok()?;
    let mut demangled = Bounded(String::new());
    symbol
        .structured_demangle(&mut demangled, &DemangleOptions::new().recursion_limit(DEEPEST_NESTING))
        .ok()?;
    Some(demangled.0)
}

/// Flang's names are in lower case, each after a capital for its kind: a module, a submodule, a host
/// procedure, a procedure or a variable. `_QMheatPstep` is `heat::step`.
fn demangle_fortran(name: &str) -> Option<String> {
    if name == "_QQmain" {
        return Some("main program".into());
    }
    let scopes = name.strip_prefix("_Q")?.strip_prefix(['M', 'F', 'P'])?;
    let parts: Vec<_> = scopes.split(['S', 'F', 'P', 'E']).filter(|part| !part.is_empty()).collect();
    let demangled = parts.join("::");
    (!demangled.is_empty() && !demangled.contains(char::is_uppercase)).then_some(demangled)
}

/// Keeps the function's own name, and of its template arguments what tells one launch of a generic kernel
/// from another.
pub fn shorten(name: &str) -> String {
    if name.len() <= LONGEST {
        return name.to_owned();
    }
    if let Some((function, line)) = name.rsplit_once(REGION) {
        return format!("{}{REGION}{}", shorten(function), cut(line, LONGEST));
    }
    let name = name.replace("(anonymous namespace)::", "");
    // A function's own variable has its name after the parameters.
    if let Some((function, variable)) = name.rsplit_once("::")
        && function.trim_end_matches(" const").ends_with(')')
        && !variable.contains([')', '>', '}'])
    {
        return format!("{}::{}", shorten_function(function), cut(variable, LONGEST));
    }
    shorten_function(&name)
}

fn shorten_function(name: &str) -> String {
    let own_end = name.find(['<', '(']).unwrap_or(name.len());
    // A template's result type comes first.
    let own = name[..own_end].rsplit(' ').next().unwrap_or_default();
    let Some(arguments) = name[own_end..].strip_prefix('<') else {
        return format!("{}{}", cut(own, LONGEST), if own_end < name.len() { "(…)" } else { "" });
    };
    let (arguments, rest) = arguments.split_at(closing(arguments).unwrap_or(arguments.len()));
    // The member of a class template has its own name after the arguments.
    let member = rest.strip_prefix(">::").and_then(|member| member.split(['<', '(']).next());
    let member = member.map_or(String::new(), |member| format!("::{}", cut(member, LONGEST)));
    format!("{}<{}>{member}", cut(own, LONGEST), telling_arguments(own, arguments.trim_end()))
}

/// A library's kernel runs a lambda, or a functor, which is known by lying outside the library's namespace.
fn telling_arguments(kernel: &str, arguments: &str) -> String {
    if let Some(lambda) = first_lambda(arguments) {
        return lambda;
    }
    let room = LONGEST.saturating_sub(kernel.len()).max(LONGEST / 3);
    let Some((library, _)) = kernel.split_once("::").filter(|_| arguments.len() > room) else {
        return cut(arguments, room);
    };
    let is_users = |name: &str| ![library, "std"].contains(&name.split("::").next().unwrap_or_default());
    let telling = first_type(arguments, is_users).unwrap_or(arguments);
    cut(&telling.replace(&format!("{library}::"), ""), LONGEST)
}

/// The first class among template arguments, at any depth, that has a wanted name. It comes with its own arguments.
fn first_type(arguments: &str, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
    const BUILT_IN: &str = "bool char decltype double false float int long short signed true unsigned void";
    let is_in_name = |character: char| character.is_alphanumeric() || "_:".contains(character);
    let starts = arguments.match_indices(['<', ',']).map(|(position, _)| position + 1);
    for start in std::iter::once(0).chain(starts) {
        let argument = arguments[start..].trim_start();
        let rest = argument.trim_start_matches(is_in_name);
        let name = &argument[..argument.len() - rest.len()];
        let is_class = name.starts_with(char::is_alphabetic) && !BUILT_IN.split(' ').any(|word| word == name);
        if is_class && is_wanted(name) {
            let own_arguments = rest.strip_prefix('<').and_then(closing).map_or(0, |end| end + "<>".len());
            return Some(&argument[..name.len() + own_arguments]);
        }
    }
    None
}

/// From `ns::solve<int>(float*) const::{lambda(int)#2}`, this gives `ns::solve lambda 2`.
fn first_lambda(arguments: &str) -> Option<String> {
    let start = ["::{lambda(", "::$_"].iter().filter_map(|mark| arguments.find(mark)).min()?;
    let number = match arguments[start..].strip_prefix("::{") {
        Some(lambda) => lambda[..closing(lambda)?].rsplit('#').next()?.parse().ok()?,
        None => leading_number(&arguments[start + "::$_".len()..])?.0,
    };
    // Go backwards over the function's name, and leave out all that is in brackets.
    let mut depth = 0;
    let mut backwards = Vec::new();
    for character in arguments[..start].trim_end_matches(" const").chars().rev() {
        match character {
            '>' | ')' | '}' => depth += 1,
            '<' | '(' | '{' if depth > 0 => depth -= 1,
            '<' | '(' | ' ' | ',' if depth == 0 => break,
            _ if depth == 0 => backwards.push(character),
            _ => {}
        }
    }
    let function: String = backwards.iter().rev().collect();
    Some(format!("{} lambda {number}", cut(&function, LONGEST)))
}

fn cut(text: &str, length: usize) -> String {
    if text.len() <= length {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(length)])
    }
}

/// The position of the first bracket that closes one which was opened before the text.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.find(|character: char| {
        depth += i32::from("<({".contains(character)) - i32::from(">)}".contains(character));
        depth < 0
    })
}

#[cfg(test)]
mod tests {
    use super::{Region, demangle, shorten};

    #[test]
    fn a_long_name_keeps_what_tells_it_apart() {
        let launch = "void lib::launch<256, void lib::For<256, App::advance<int>(double, std::pair<int, int>) const::\
            {lambda(int, int)#3}, 3>(lib::Box const&)::{lambda()#1}>(lib::Box const&)";
        assert_eq!(shorten(launch), "lib::launch<App::advance lambda 3>");
        let functor = "void lib::Impl::launch_local_memory<lib::Impl::Reduce<lib::Impl::Combined<std::pair<int, int>, \
            app::Norm<lib::HIP, 3>, void>, lib::Range<lib::HIP> >, (unsigned int)1024>(int)";
        assert_eq!(shorten(functor), "lib::Impl::launch_local_memory<app::Norm<HIP, 3>>");
        let floats = "float*, ".repeat(12);
        assert_eq!(shorten(&format!("(anonymous namespace)::solve({floats})")), "solve(…)");
        assert_eq!(shorten(&format!("void sum<float, 4>({floats})")), "sum<float, 4>");
        assert_eq!(shorten(&format!("Grid<float>::fill({floats})")), "Grid<float>::fill");
        assert_eq!(shorten(&format!("f({floats}) [target region, line 7]")), "f(…) [target region, line 7]");
        assert_eq!(shorten(&format!("void sum<float>({floats})::tile")), "sum<float>::tile");
        assert_eq!(shorten("k(int*)"), "k(int*)");
        assert_eq!(shorten(&"é".repeat(99)), format!("{}…", "é".repeat(36)));
    }

    #[test]
    fn each_language_is_demangled() {
        for (mangled, demangled) in [
            ("f", "f"),
            ("_ZL1kPi.intern.0123456789abcdef", "k(int*).intern.0123456789abcdef"),
            ("_ZZ1kE4tile.0123456789abcdef", "k::tile"),
            ("_ZN4core3ptr4read17h0123456789abcdefE", "core::ptr::read"),
            ("_QMheatPstep", "heat::step"),
            ("__omp_offloading_fe01_2a_to_l2_l12", "to_l2 [target region, line 12]"),
            (
                "__omp_offloading_fe01_2a__Z1fi_l9_1_omp_outlined",
                "f(int) [target region, line 9 #2, omp_outlined]",
            ),
        ] {
            assert_eq!(demangle(mangled), demangled);
        }
        assert_eq!(Region::parse("__omp_offloading_fe01_2a_step"), None);
    }

    #[test]
    fn a_name_that_nests_or_doubles_without_end_stays_mangled() {
        let nested = format!("_Z1f{}i{}", "1aI".repeat(5000), "E".repeat(5000));
        let doubling: String = (1..36)
            .map(|n| char::from_digit(n - 1, 36).unwrap().to_ascii_uppercase())
            .map(|n| format!("S_IS{n}_S{n}_E"))
            .collect();
        for name in [nested, format!("_Z1f1aIiiE{doubling}")] {
            assert_eq!(demangle(&name), name);
        }
    }
}
