//! Adds instructions to functions.

use super::api::{self as llvm, Ref};
use super::value::{ADDRESS_SPACE_CAST, GET_ELEMENT_PTR};
use super::{Call, Function, Global, Instruction, Type, Value};
use std::ffi::{c_char, c_int, c_uint};
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};
use std::ptr::null;

const NO_NAME: *const c_char = c"".as_ptr();
const RELOCATION_INTRINSIC: &str = "llvm.amdgcn.reloc.constant";

// `LLVMOpcode`
const BINARY: RangeInclusive<c_int> = 8..=25;
const CASTS: [c_int; 7] = [30, 31, 32, 39, INT_TO_PTR, 41, ADDRESS_SPACE_CAST];
const INT_TO_PTR: c_int = 40;
const COMPARISON: c_int = 42;

/// A place in a function, at which instructions are added one after the other.
pub struct Builder<'module> {
    raw: Ref,
    context: Ref,
    module: Ref,
    lifetime: PhantomData<&'module ()>,
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        unsafe { llvm::DisposeBuilder(self.raw) }
    }
}

impl<'module> Builder<'module> {
    /// It can build only constants.
    pub(super) fn with_no_place(global: Global<'module>) -> Self {
        let context = global.context();
        let raw = unsafe { llvm::CreateBuilderInContext(context) };
        Self { raw, context, module: unsafe { llvm::GetGlobalParent(global.raw) }, lifetime: PhantomData }
    }

    /// Adds a block to the end of a function.
    pub fn in_new_block(function: Function<'module>) -> Self {
        let builder = Self::with_no_place(function.global());
        unsafe {
            let block = llvm::AppendBasicBlockInContext(builder.context, function.raw, NO_NAME);
            llvm::PositionBuilderAtEnd(builder.raw, block);
        }
        builder
    }

    pub fn before(instruction: Instruction<'module>) -> Self {
        let builder = Self::with_no_place(instruction.function().global());
        unsafe { llvm::PositionBuilderBefore(builder.raw, instruction.raw) };
        builder
    }

    pub fn unreachable(self) {
        unsafe { llvm::BuildUnreachable(self.raw) };
    }

    pub fn return_void(self) {
        unsafe { llvm::BuildRetVoid(self.raw) };
    }

    /// `space` must be another than the pointer's own.
    pub fn cast_to_space(&self, pointer: Value<'module>, space: u32) -> Value<'module> {
        assert!(
            pointer.context() == self.context
                && pointer.type_of().address_space().is_some_and(|own| own != space)
        );
        unsafe {
            let result = llvm::PointerTypeInContext(self.context, space);
            Value::new(llvm::BuildCast(self.raw, ADDRESS_SPACE_CAST, pointer.raw, result, NO_NAME))
        }
    }

    /// Calls a function, with poison for each argument.
    pub fn call_with_poison(&self, callee: Function<'module>) -> Call<'module> {
        assert!(callee.context() == self.context);
        let mut arguments = Vec::new();
        for parameter in callee.parameters() {
            arguments.push(unsafe { llvm::GetPoison(parameter.type_of().raw) });
        }
        unsafe {
            let call = self.call(callee.value_type().raw, callee.raw, &arguments);
            llvm::SetInstructionCallConv(call, llvm::GetFunctionCallConv(callee.raw));
            Call::new(call)
        }
    }

    /// Adds empty inline assembly that claims to change a register.
    pub fn clobber(&self, register: &str) {
        let constraint = format!("~{{{register}}}");
        unsafe {
            let procedure = llvm::FunctionType(llvm::VoidTypeInContext(self.context), null(), 0, 0);
            let (start, size) = (constraint.as_ptr().cast(), constraint.len());
            self.call(
                procedure,
                llvm::GetInlineAsm(procedure, c"".as_ptr(), 0, start, size, 1, 0, 0, 0),
                &[],
            );
        }
    }

    /// A pointer that the linker fills in with a symbol's value, which is known to be in `range`.
    pub fn relocation(&self, symbol: &[u8], range: Range<u32>, pointer: Type<'module>) -> Value<'module> {
        assert!(pointer.is_pointer() && unsafe { llvm::GetTypeContext(pointer.raw) } == self.context);
        unsafe {
            let id =
                llvm::LookupIntrinsicID(RELOCATION_INTRINSIC.as_ptr().cast(), RELOCATION_INTRINSIC.len());
            assert!(id != 0, "LLVM has no {RELOCATION_INTRINSIC}");
            let intrinsic = llvm::GetIntrinsicDeclaration(self.module, id, null(), 0);
            let name =
                self.node(&[llvm::MDStringInContext2(self.context, symbol.as_ptr().cast(), symbol.len())]);
            let address =
                Instruction::new(self.call(llvm::GlobalGetValueType(intrinsic), intrinsic, &[name]));
            let ends = [range.start, range.end].map(|end| llvm::ValueAsMetadata(self.number(end)));
            llvm::SetMetadata(address.raw, address.metadata_kind("range"), self.node(&ends));
            Value::new(llvm::BuildCast(self.raw, INT_TO_PTR, address.raw, pointer.raw, NO_NAME))
        }
    }

    /// Computes what a constant does, from other operands of the same types. `None` for a kind of constant
    /// that has no instructions here.
    pub fn rebuild(&self, constant: Value<'module>, operands: &[Value<'module>]) -> Option<Value<'module>> {
        assert!(constant.context() == self.context);
        assert!(constant.operands().map(Value::type_of).eq(operands.iter().map(|operand| operand.type_of())));
        let parts: Vec<_> = operands.iter().map(|operand| operand.raw).collect();
        unsafe {
            let built = if llvm::IsAConstantExpr(constant.raw).is_null() {
                self.aggregate(constant.raw, &parts)
            } else {
                self.expression(constant.raw, &parts)
            };
            built.map(|raw| Value::new(raw))
        }
    }

    unsafe fn aggregate(&self, constant: Ref, parts: &[Ref]) -> Option<Ref> {
        unsafe {
            let is_vector = !llvm::IsAConstantVector(constant).is_null();
            if !is_vector
                && llvm::IsAConstantArray(constant).is_null()
                && llvm::IsAConstantStruct(constant).is_null()
            {
                return None;
            }
            let mut whole = llvm::GetPoison(llvm::TypeOf(constant));
            for (index, &part) in (0..).zip(parts) {
                whole = if is_vector {
                    llvm::BuildInsertElement(self.raw, whole, part, self.number(index), NO_NAME)
                } else {
                    llvm::BuildInsertValue(self.raw, whole, part, index, NO_NAME)
                };
            }
            Some(whole)
        }
    }

    unsafe fn expression(&self, constant: Ref, parts: &[Ref]) -> Option<Ref> {
        unsafe {
            Some(match (llvm::GetConstOpcode(constant), parts) {
                (GET_ELEMENT_PTR, [base, indexes @ ..]) => {
                    let element = llvm::GetGEPSourceElementType(constant);
                    llvm::BuildGEP2(
                        self.raw,
                        element,
                        *base,
                        indexes.as_ptr(),
                        indexes.len() as c_uint,
                        NO_NAME,
                    )
                }
                (COMPARISON, &[left, right]) => {
                    llvm::BuildICmp(self.raw, llvm::GetICmpPredicate(constant), left, right, NO_NAME)
                }
                (opcode, &[value]) if CASTS.contains(&opcode) => {
                    llvm::BuildCast(self.raw, opcode, value, llvm::TypeOf(constant), NO_NAME)
                }
                (opcode, &[left, right]) if BINARY.contains(&opcode) => {
                    llvm::BuildBinOp(self.raw, opcode, left, right, NO_NAME)
                }
                _ => return None,
            })
        }
    }

    unsafe fn call(&self, function_type: Ref, callee: Ref, arguments: &[Ref]) -> Ref {
        let count = arguments.len() as c_uint;
        unsafe { llvm::BuildCall2(self.raw, function_type, callee, arguments.as_ptr(), count, NO_NAME) }
    }

    /// A tuple of metadata, as a value.
    unsafe fn node(&self, operands: &[Ref]) -> Ref {
        unsafe {
            llvm::MetadataAsValue(
                self.context,
                llvm::MDNodeInContext2(self.context, operands.as_ptr(), operands.len()),
            )
        }
    }

    fn number(&self, number: u32) -> Ref {
        unsafe { llvm::ConstInt(llvm::Int32TypeInContext(self.context), number.into(), 0) }
    }
}
