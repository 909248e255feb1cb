//! Shortens the names of templates, which can have thousands of characters, for people to read.

/// A name of this length is left as it is.
const LONGEST: usize = 72;

/// Keeps the function's own name. Of its template arguments it keeps the first lambda, with the function
/// that has it, since that is what tells one launch of a generic kernel from another.
pub fn shorten(name: &str) -> String {
    if name.len() <= LONGEST {
        return name.to_owned();
    }
    if let Some(short) = name.strip_prefix("_Z").and_then(from_identifiers) {
        return short;
    }
    let name = name.replace("(anonymous namespace)::", "");
    let own_end = name.find(['<', '(']).unwrap_or(name.len());
    // A template's result type comes first.
    let own = name[..own_end].rsplit(' ').next().unwrap_or_default();
    let Some(arguments) = name[own_end..].strip_prefix('<') else {
        return format!("{}{}", cut(own, LONGEST), if own_end < name.len() { "(…)" } else { "" });
    };
    let arguments = &arguments[..closing(arguments).unwrap_or(arguments.len())];
    let room = LONGEST.saturating_sub(own.len()).max(LONGEST / 3);
    format!("{}<{}>", cut(own, LONGEST), first_lambda(arguments).unwrap_or_else(|| cut(arguments, room)))
}

/// For a name that the demangler has given up on. It keeps the identifiers at its start, and the last few
/// before its first lambda or `enable_if`.
fn from_identifiers(mut rest: &str) -> Option<String> {
    const KEPT: usize = 4;
    let (mut identifiers, mut own_count) = (Vec::new(), None);
    while !rest.is_empty() && !["Ul", "9enable_if", "."].iter().any(|it| rest.starts_with(it)) {
        let digits_from =
            |start: usize| rest.as_bytes()[start..].iter().take_while(|it| it.is_ascii_digit()).count();
        let length = match rest.as_bytes() {
            [b'0'..=b'9', ..] => {
                let (number, after) = rest.split_at(digits_from(0));
                let identifier = after.get(..number.parse().ok()?)?;
                if !identifiers.contains(&identifier) {
                    identifiers.push(identifier);
                }
                number.len() + identifier.len()
            }
            // The digits of a literal, a substitution or a template parameter are no length.
            [b'L', b'a'..=b'z', ..] => 2 + digits_from(2),
            [b'S' | b'T', b'0'..=b'9', ..] => 1 + digits_from(1),
            [b'I' | b'E', ..] => {
                own_count.get_or_insert(identifiers.len());
                1
            }
            _ => 1,
        };
        rest = rest.get(length..)?;
    }
    let (own, others) = identifiers.split_at(own_count.filter(|&it| it != 0)?);
    Some(format!("{}<…{}>", own.join("::"), others[others.len().saturating_sub(KEPT)..].join(" ")))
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
    text.find(|it: char| {
        depth += i32::from("<({".contains(it)) - i32::from(">)}".contains(it));
        depth < 0
    })
}

/// From `ns::solve<int>(float*) const::{lambda(int)#2}`, this gives `ns::solve lambda 2`.
fn first_lambda(arguments: &str) -> Option<String> {
    let start = ["::{lambda(", "::$_"].iter().filter_map(|it| arguments.find(it)).min()?;
    let number = match arguments[start..].strip_prefix("::{") {
        Some(lambda) => lambda[..closing(lambda)?].rsplit('#').next()?,
        None => arguments[start + "::$_".len()..].split(|it: char| !it.is_ascii_digit()).next()?,
    };
    let (mut depth, mut function) = (0, Vec::new());
    for character in arguments[..start].trim_end_matches(" const").chars().rev() {
        match character {
            '>' | ')' | '}' => depth += 1,
            '<' | '(' | '{' if depth > 0 => depth -= 1,
            '<' | '(' | ' ' | ',' if depth == 0 => break,
            _ if depth == 0 => function.push(character),
            _ => {}
        }
    }
    Some(format!("{} lambda {number}", cut(&function.iter().rev().collect::<String>(), LONGEST)))
}

#[cfg(test)]
mod tests {
    use super::shorten;

    #[test]
    fn a_long_name_keeps_what_tells_it_apart() {
        let launch = "void lib::launch<256, void lib::For<256, App::advance<int>(double, std::pair<int, int>) const::\
            {lambda(int, int)#3}, 3>(lib::Box const&)::{lambda()#1}>(lib::Box const&)";
        assert_eq!(shorten(launch), "lib::launch<App::advance lambda 3>");
        assert_eq!(shorten(&format!("(anonymous namespace)::solve({})", "float*, ".repeat(12))), "solve(…)");
        assert_eq!(shorten(&format!("void sum<float, 4>({})", "float*, ".repeat(12))), "sum<float, 4>");
        let mangled = "_ZN3lib6launchILi256EZNS_6ReduceIJNS_3SumEEE4evalIS4_ZNS_5Field3dotERKS7_iibEUliiiE_EEvT0_EUlvE_EEvS9_";
        assert_eq!(shorten(mangled), "lib::launch<…Sum eval Field dot>");
        assert_eq!(shorten("k(int*)"), "k(int*)");
        assert_eq!(shorten(&"é".repeat(99)), format!("{}…", "é".repeat(36)));
    }
}
