//! Moves a large initialiser out of a module and into another, as bitcode.

use super::api::{self as llvm, Ref};
use super::{Module, Outcome, Type, Value, Variable, non_null, take_buffer};
use std::ffi::c_uint;

fn is_aggregate(constant: Value) -> bool {
    unsafe {
        !llvm::IsAConstantArray(constant.raw).is_null() || !llvm::IsAConstantStruct(constant.raw).is_null()
    }
}

/// This recurses as deep as the constant's type nests.
fn holds_only_numbers(constant: Value) -> bool {
    if is_aggregate(constant) {
        return constant.operands().all(holds_only_numbers);
    }
    !constant.is_global() && constant.operands().len() == 0
}

impl Module {
    /// If a variable's initialiser lists numbers and nothing else, gives it as bitcode and leaves zeros.
    pub fn take_table(&self, variable: Variable) -> Option<Vec<u8>> {
        self.check_own(variable.value());
        let table = variable.initializer()?;
        let is_list = is_aggregate(table) || !unsafe { llvm::IsAConstantDataArray(table.raw) }.is_null();
        if !is_list || !holds_only_numbers(table) {
            return None;
        }
        let kind = table.type_of().raw;
        unsafe {
            let holder = llvm::ModuleCreateWithNameInContext(c"".as_ptr(), table.context());
            llvm::SetInitializer(llvm::AddGlobalInAddressSpace(holder, kind, c"".as_ptr(), 0), table.raw);
            let bitcode = take_buffer(llvm::WriteBitcodeToMemoryBuffer(holder));
            llvm::DisposeModule(holder);
            llvm::SetInitializer(variable.raw, llvm::ConstNull(kind));
            Some(bitcode)
        }
    }

    /// Gives a variable the initialiser that `take_table` took from one with a type of the same shape.
    pub fn put_table(&self, variable: Variable, bitcode: &[u8]) -> Outcome<()> {
        self.check_own(variable.value());
        let holder = self.read_beside(bitcode)?;
        unsafe {
            let table =
                non_null(llvm::GetFirstGlobal(holder)).and_then(|raw| Variable::new(raw).initializer());
            let table = table.filter(|&table| holds_only_numbers(table));
            let table = table.and_then(|table| with_type(table, variable.value_type()));
            table.inspect(|&table| llvm::SetInitializer(variable.raw, table));
            llvm::DisposeModule(holder);
            table.map(drop).ok_or_else(|| "a table has not the type of its variable".into())
        }
    }
}

/// A structure that has a name becomes a new type each time that it is read. `None` if the shapes differ.
fn with_type(constant: Value, wanted: Type) -> Option<Ref> {
    if constant.type_of() == wanted {
        return Some(constant.raw);
    } else if !is_aggregate(constant) {
        let is_zero = unsafe { llvm::IsNull(constant.raw) } != 0;
        return Some(unsafe {
            if is_zero { llvm::ConstNull(wanted.raw) } else { llvm::GetUndef(wanted.raw) }
        });
    }
    let fields: Vec<_> = wanted.fields().collect();
    let element = wanted.first_part()?;
    let mut parts = Vec::new();
    for (index, part) in constant.operands().enumerate() {
        parts.push(with_type(part, if fields.is_empty() { element } else { *fields.get(index)? })?);
    }
    let count = parts.len() as c_uint;
    let whole = match fields.len() {
        0 => unsafe { llvm::ConstArray(element.raw, parts.as_ptr(), count) },
        length if length == parts.len() => unsafe {
            llvm::ConstNamedStruct(wanted.raw, parts.as_ptr(), count)
        },
        _ => return None,
    };
    (unsafe { llvm::TypeOf(whole) } == wanted.raw).then_some(whole)
}
