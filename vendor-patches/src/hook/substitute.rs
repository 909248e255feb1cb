//! Lets the hook put objects in place of the inputs that hold compiler IR.

use crate::error::Result;
use crate::file_kind::FileKind;
use crate::input_data::{InputBytes, InputRef, LoadedInputs};
use crate::parsing::ParsedInputObject;
use crate::platform::{Args as _, Platform};
use std::fmt::Display;
use std::path::Path;

/// An input file, or a member of an archive.
pub struct Member<'a> {
    pub name: &'a (dyn Display + Sync),
    pub data: &'a [u8],
    pub is_ir: bool,
}

/// What a link reads in place of a member.
pub enum Substitute {
    /// The member itself, which must not be IR.
    Same,
    /// The same, and it is linked even if nothing refers to it.
    Required,
    /// An object under the member's name. In an archive, it is linked only if it is needed.
    Object(Vec<u8>),
    /// Any number of objects, each with a name. All are linked.
    Objects(Vec<(String, Vec<u8>)>),
}

/// Asks the hook only if some input is IR.
pub(crate) fn substitute<'data, P: Platform>(
    loaded: &mut LoadedInputs<'data, P>,
    args: &'data P::Args,
) -> Result {
    let Some(installed) = args.common().hook.as_ref().filter(|_| !loaded.unclaimed_ir.is_empty()) else {
        return Ok(());
    };
    let mut in_order = Vec::new();
    let mut ir = std::mem::take(&mut loaded.unclaimed_ir).into_iter().peekable();
    for (position, object) in std::mem::take(&mut loaded.objects).into_iter().enumerate() {
        while let Some((_, input)) = ir.next_if(|(before, _)| *before == position) {
            in_order.push((input, None));
        }
        let object = object?;
        in_order.push((object.input, Some(object)));
    }
    in_order.extend(ir.map(|(_, input)| (input, None)));

    let members: Vec<_> = (in_order.iter())
        .map(|(input, object)| Member { name: input, data: input.data, is_ir: object.is_none() })
        .collect();
    let substitutes = installed.hook.substitute(&members)?;
    let substitutes = installed.substitutes.get_or_init(|| substitutes);

    let parse = |input: InputRef<'data>| {
        let (data, modifiers) = (input.data, input.file.modifiers);
        ParsedInputObject::new(&InputBytes { input, kind: FileKind::ElfObject, data, modifiers }, args)
    };
    for ((input, mut object), substitute) in in_order.into_iter().zip(substitutes) {
        match substitute {
            Substitute::Same => loaded.objects.extend(object.map(Ok)),
            Substitute::Required => {
                object.iter_mut().for_each(|object| object.modifiers.whole_archive = true);
                loaded.objects.extend(object.map(Ok));
            }
            Substitute::Object(data) => loaded.objects.push(parse(InputRef { data, ..input })),
            Substitute::Objects(objects) => loaded.objects.extend(objects.iter().map(|(name, data)| {
                let mut file = input.file;
                (file.filename, file.modifiers) = (Path::new(name), Default::default());
                parse(InputRef { file, data, entry: None })
            })),
        }
    }
    Ok(())
}
