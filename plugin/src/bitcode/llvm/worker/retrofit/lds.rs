//! Turns each use of an LDS variable into `inttoptr(llvm.amdgcn.reloc.constant(!"name"))`, which becomes
//! `R_AMDGPU_ABS32_LO` against the name. Offsets still fold into `ds_*` instructions.
//!
//! A constant that holds such an address has to become instructions. The variable itself stays in the
//! module, unused: LLVM emits nothing for it, but its debug information still gets its address.
//!
//! SAFETY, for every block here: the references come from LLVM and their context is alive.

use crate::base::text::text;
use crate::bitcode::llvm::worker::api::{self as llvm, Ref};
use crate::bitcode::llvm::worker::module::{Module, Outcome};
use crate::bitcode::llvm::worker::value::Value;
use hashbrown::{HashMap, HashSet};
use std::ffi::{c_char, c_int, c_uint};

const INTRINSIC: &str = "llvm.amdgcn.reloc.constant";
/// No GPU has this much LDS. Knowing a bound, LLVM need not check an address for being null or negative.
const ADDRESS_LIMIT: u64 = 1 << 24;
const NO_NAME: *const c_char = c"".as_ptr();

// `LLVMOpcode`
const BINARY: std::ops::RangeInclusive<c_int> = 8..=25;
const GET_ELEMENT_PTR: c_int = 29;
const CASTS: [c_int; 7] = [30, 31, 32, 39, INT_TO_PTR, 41, 60];
const INT_TO_PTR: c_int = 40;
const COMPARISON: c_int = 42;

pub struct LdsVariable<'context> {
    pub name: Vec<u8>,
    pub size: u64,
    pub alignment: u64,
    /// The functions whose instructions use it.
    pub users: HashSet<Value<'context>>,
}

pub fn relocate<'context>(module: &Module<'context>) -> Outcome<Vec<LdsVariable<'context>>> {
    // The variables, and the constants that hold their addresses.
    let (mut variables, mut holders) = (Vec::new(), HashSet::new());
    for variable in module.variables().filter(|it| it.is_lds()) {
        let (mut users, mut pending, mut seen) = (HashSet::new(), vec![variable], HashSet::new());
        while let Some(holder) = pending.pop() {
            holders.insert(holder);
            for user in holder.users() {
                if user.is_instruction() {
                    users.insert(user.function());
                } else if (!user.is_global() || user.is_alias()) && seen.insert(user) {
                    pending.push(user);
                }
            }
        }
        let (size, alignment) = (module.size_of(variable), module.alignment_of(variable));
        variables.push(LdsVariable { name: variable.name(), size, alignment, users });
    }

    let rewriter =
        Rewriter { module, holders, builder: unsafe { llvm::CreateBuilderInContext(module.context.0) } };
    let users: HashSet<_> = variables.iter().flat_map(|it| &it.users).copied().collect();
    let mut functions = module.functions().filter(|it| users.contains(it));
    let outcome = functions.try_for_each(|function| {
        function.instructions().collect::<Vec<_>>().into_iter().try_for_each(|it| rewriter.rewrite(it))
    });
    unsafe { llvm::DisposeBuilder(rewriter.builder) };
    outcome.map(|()| variables)
}

struct Rewriter<'a, 'context> {
    module: &'a Module<'context>,
    holders: HashSet<Value<'context>>,
    builder: Ref,
}

impl<'context> Rewriter<'_, 'context> {
    fn rewrite(&self, instruction: Value<'context>) -> Outcome<()> {
        // A phi that names a block twice must get one value from it.
        let mut built = HashMap::new();
        for (index, operand) in instruction.operands().enumerate().filter(|(_, it)| self.holders.contains(it))
        {
            let place = match instruction.is_phi() {
                true => unsafe {
                    llvm::GetBasicBlockTerminator(llvm::GetIncomingBlock(instruction.0, index as c_uint))
                },
                false => instruction.0,
            };
            if !built.contains_key(&(place, operand)) {
                unsafe { llvm::PositionBuilderBefore(self.builder, place) };
                built.insert((place, operand), self.build(operand)?);
            }
            instruction.set_operand(index, Value::new(built[&(place, operand)]));
        }
        Ok(())
    }

    /// Instructions that compute a constant.
    fn build(&self, constant: Value<'context>) -> Outcome<Ref> {
        if !self.holders.contains(&constant) {
            return Ok(constant.0);
        } else if constant.is_alias() {
            return self.build(constant.aliasee());
        } else if constant.is_global() {
            return Ok(self.address_of(constant));
        }
        let parts = constant.operands().map(|it| self.build(it)).collect::<Outcome<Vec<_>>>()?;
        let (builder, kind) = (self.builder, unsafe { llvm::TypeOf(constant.0) });
        if !constant.is_constant_expression() {
            let is_vector = !unsafe { llvm::IsAConstantVector(constant.0) }.is_null();
            let insert = |whole, (index, part): (c_uint, Ref)| match is_vector {
                true => unsafe {
                    llvm::BuildInsertElement(
                        builder,
                        whole,
                        part,
                        self.module.context.number(index.into()),
                        NO_NAME,
                    )
                },
                false => unsafe { llvm::BuildInsertValue(builder, whole, part, index, NO_NAME) },
            };
            return Ok((0..).zip(parts).fold(unsafe { llvm::GetPoison(kind) }, insert));
        }
        Ok(match (unsafe { llvm::GetConstOpcode(constant.0) }, &parts[..]) {
            (GET_ELEMENT_PTR, [base, indexes @ ..]) => unsafe {
                let element = llvm::GetGEPSourceElementType(constant.0);
                llvm::BuildGEP2(builder, element, *base, indexes.as_ptr(), indexes.len() as c_uint, NO_NAME)
            },
            (COMPARISON, &[left, right]) => unsafe {
                llvm::BuildICmp(builder, llvm::GetICmpPredicate(constant.0), left, right, NO_NAME)
            },
            (opcode, &[value]) if CASTS.contains(&opcode) => unsafe {
                llvm::BuildCast(builder, opcode, value, kind, NO_NAME)
            },
            (opcode, &[left, right]) if BINARY.contains(&opcode) => unsafe {
                llvm::BuildBinOp(builder, opcode, left, right, NO_NAME)
            },
            _ => {
                return Err(format!(
                    "an LDS address cannot be left to the linker in {}",
                    text(&constant.to_text())
                ));
            }
        })
    }

    fn address_of(&self, variable: Value) -> Ref {
        let (module, context, name) = (self.module, self.module.context, variable.name());
        unsafe {
            let node = |operands: &[Ref]| {
                llvm::MetadataAsValue(
                    context.0,
                    llvm::MDNodeInContext2(context.0, operands.as_ptr(), operands.len()),
                )
            };
            let id = llvm::LookupIntrinsicID(INTRINSIC.as_ptr().cast(), INTRINSIC.len());
            let intrinsic = llvm::GetIntrinsicDeclaration(module.raw, id, std::ptr::null(), 0);
            let argument = node(&[llvm::MDStringInContext2(context.0, name.as_ptr().cast(), name.len())]);
            let kind = llvm::GlobalGetValueType(intrinsic);
            let address = llvm::BuildCall2(self.builder, kind, intrinsic, &raw const argument, 1, NO_NAME);
            let range = [0, ADDRESS_LIMIT].map(|it| llvm::ValueAsMetadata(context.number(it)));
            llvm::SetMetadata(address, module.metadata_kind("range"), node(&range));
            llvm::BuildCast(self.builder, INT_TO_PTR, address, llvm::TypeOf(variable.0), NO_NAME)
        }
    }
}
