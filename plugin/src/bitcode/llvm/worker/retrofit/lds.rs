//! Turns each use of an LDS variable into `inttoptr(llvm.amdgcn.reloc.constant(!"name"))`, which becomes
//! `R_AMDGPU_ABS32_LO` against the name. Offsets still fold into `ds_*` instructions.
//!
//! A constant that holds such an address has to become instructions. The variable itself stays in the
//! module, unused: LLVM emits nothing for it, but its debug information still gets its address.

use crate::base::text::text;
use crate::bitcode::llvm::worker::ffi::{Builder, Function, Instruction, Module, Outcome, Value};
use crate::model::walk::reachable;
use hashbrown::{HashMap, HashSet};

/// No GPU has this much LDS. Knowing a bound, LLVM need not check an address for being null or negative.
const ADDRESS_LIMIT: u32 = 1 << 24;

pub struct LdsVariable {
    pub name: Vec<u8>,
    pub size: u64,
    pub alignment: u64,
    pub is_used: bool,
}

/// The functions whose instructions use a variable.
pub type Users<'module> = HashSet<Function<'module>>;

pub fn relocate(module: &Module) -> Outcome<Vec<(LdsVariable, Users<'_>)>> {
    let mut variables = Vec::new();
    let mut rewriter = Rewriter { holders: HashSet::new() };
    let mut all_users = Users::new();
    for variable in module.variables().filter(|variable| variable.is_lds()) {
        let users = rewriter.find_holders(variable.value());
        all_users.extend(&users);
        let described = LdsVariable {
            name: variable.name(),
            size: module.size_of(variable),
            alignment: module.alignment_of(variable),
            is_used: !users.is_empty(),
        };
        variables.push((described, users));
    }
    for function in module.functions().filter(|function| all_users.contains(function)) {
        for instruction in function.instructions().collect::<Vec<_>>() {
            rewriter.rewrite(instruction)?;
        }
    }
    Ok(variables)
}

struct Rewriter<'module> {
    /// The variables, and the constants that hold their addresses.
    holders: HashSet<Value<'module>>,
}

impl<'module> Rewriter<'module> {
    fn find_holders(&mut self, variable: Value<'module>) -> Users<'module> {
        let mut users = Users::new();
        let holds_it = |user: &Value| !user.is_instruction() && (!user.is_global() || user.is_alias());
        for holder in reachable([variable], |holder| holder.users().filter(holds_it)).nodes {
            self.holders.insert(holder);
            users.extend(holder.users().filter_map(Value::as_instruction).map(Instruction::function));
        }
        users
    }

    fn rewrite(&self, instruction: Instruction<'module>) -> Outcome<()> {
        // A phi that names a block twice must get one value from it.
        let mut built = HashMap::new();
        for (index, operand) in instruction.operands().enumerate() {
            if !self.holders.contains(&operand) {
                continue;
            }
            let place = match instruction.as_phi() {
                Some(phi) => phi.incoming_block(index).terminator().expect("the function is complete"),
                None => instruction,
            };
            if !built.contains_key(&(place, operand)) {
                built.insert((place, operand), self.build(&Builder::before(place), operand)?);
            }
            instruction.set_operand(index, built[&(place, operand)]);
        }
        Ok(())
    }

    /// Adds instructions that compute a constant.
    fn build(&self, builder: &Builder<'module>, constant: Value<'module>) -> Outcome<Value<'module>> {
        if !self.holders.contains(&constant) {
            return Ok(constant);
        } else if let Some(alias) = constant.as_alias() {
            return self.build(builder, alias.aliasee());
        } else if constant.is_global() {
            return Ok(builder.relocation(&constant.name(), 0..ADDRESS_LIMIT, constant.type_of()));
        }
        let mut operands = Vec::new();
        for operand in constant.operands() {
            operands.push(self.build(builder, operand)?);
        }
        builder.rebuild(constant, &operands).ok_or_else(|| {
            format!("an LDS address cannot be left to the linker in {}", text(&constant.to_text()))
        })
    }
}
