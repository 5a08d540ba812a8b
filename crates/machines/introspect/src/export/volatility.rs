//! The kernel's types and symbols in Volatility 3's Intermediate Symbol Format.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::btf::{Field, Kind, MAX_NESTING, Record, Type, TypeId};
use crate::{Btf, Result, View};

/// BTF has no types for variables. These are the ones that Volatility's plugins take on trust: `*` for a pointer, and a
/// count for an array.
const VARIABLES: [(&str, &str, u32); 28] = [
    ("__start___tracepoints_ptrs", "int", 0),
    ("_etext", "char", 0),
    ("_text", "char", 0),
    ("bpf_kallsyms", "list_head", 0),
    ("cap_last_cap", "int", 0),
    ("ftrace_list_end", "ftrace_ops", 0),
    ("ftrace_mod_maps", "list_head", 0),
    ("ftrace_ops_list", "*ftrace_ops", 0),
    ("ftrace_ops_trampoline_list", "list_head", 0),
    ("idt_table", "gate_struct", 256),
    ("init_files", "files_struct", 0),
    ("init_mm", "mm_struct", 0),
    ("init_net", "net", 0),
    ("init_pid_ns", "pid_namespace", 0),
    ("init_task", "task_struct", 0),
    ("iomem_resource", "resource", 0),
    ("keyboard_notifier_list", "atomic_notifier_head", 0),
    ("mod_tree", "mod_tree_root", 0),
    ("module_kset", "*kset", 0),
    ("modules", "list_head", 0),
    ("net_namespace_list", "list_head", 0),
    ("prb", "*printk_ringbuffer", 0),
    ("prog_idr", "idr", 0),
    ("socket_file_ops", "file_operations", 0),
    ("sockfs_dentry_operations", "dentry_operations", 0),
    ("taint_flags", "taint_flag", 19),
    ("tty_drivers", "list_head", 0),
    ("vmemmap_base", "long unsigned int", 0),
];

impl View<'_> {
    /// It is for this build of the kernel, wherever KASLR puts it.
    pub fn volatility_symbols(&self) -> Result<Value> {
        let types = Types::new(&self.kernel.btf);
        let (start, mut symbols) = (self.kernel.text()?.start, Map::new());
        for symbol in self.kernel.symbols.iter().rev() {
            let address = symbol.address.wrapping_sub(if symbol.address < start { 0 } else { self.kernel.slide });
            symbols.insert(symbol.name.to_string(), json!({ "address": address }));
        }
        let mut describe = |name: &str, key: &str, value| symbols.get_mut(name).map(|symbol| symbol[key] = value);
        for (name, of, count) in VARIABLES {
            let of = types.named(of);
            describe(name, "type", if count == 0 { of } else { array(of, count.into()) });
        }
        let calls = self.kernel.extent("sys_call_table")?;
        describe("sys_call_table", "type", array(types.named("*void"), (calls.end - calls.start) / 8));
        describe("tk_core", "type", types.of(types.clock(), 0));
        // Volatility knows by this which dumps the table is for.
        let banner = self.space.text(self.kernel.address("linux_banner")?, 1 << 10)? + "\0";
        describe("linux_banner", "type", array(types.named("char"), banner.len() as u64));
        describe("linux_banner", "constant_data", BASE64_STANDARD.encode(banner).into());

        let producer = json!({ "name": "cordon", "version": env!("CARGO_PKG_VERSION") });
        let mut table = types.tables();
        table["metadata"] = json!({ "format": "6.2.0", "producer": producer, "linux": {} });
        table["symbols"] = symbols.into();
        Ok(table)
    }
}

fn array(of: Value, count: u64) -> Value {
    json!({ "kind": "array", "count": count, "subtype": of })
}

fn base(size: u32, kind: &str, is_signed: bool) -> Value {
    json!({ "size": size, "kind": kind, "signed": is_signed, "endian": "little" })
}

struct Types<'a> {
    btf: &'a Btf,
    /// The types' names, by id. Each is unique among its kind.
    names: Vec<String>,
}

impl<'a> Types<'a> {
    /// A type with no name takes its typedef's.
    fn new(btf: &'a Btf) -> Self {
        let mut names = Vec::from_iter(btf.types().map(|(_, it)| btf.name(it.name)));
        for (_, alias) in btf.types() {
            if let Kind::Alias(of) = alias.kind
                && let Some(name @ &mut "") = names.get_mut(of as usize)
            {
                *name = btf.name(alias.name);
            }
        }
        let mut taken = std::collections::HashSet::new();
        let unique = |(id, it): (TypeId, &Type)| match (names[id as usize], &it.kind) {
            (name, Kind::Record(_) | Kind::Enum { .. })
                if name.is_empty() || !taken.insert((name, std::mem::discriminant(&it.kind))) =>
            {
                format!("unnamed_{id}")
            }
            (name, _) => name.into(),
        };
        Self { btf, names: btf.types().map(unique).collect() }
    }

    /// The type of `tk_core` has no name.
    fn clock(&self) -> TypeId {
        let is_it = |id: &TypeId| self.btf.field(*id, "timekeeper").and(self.btf.field(*id, "seq")).is_ok();
        self.btf.types().filter(|(_, it)| it.name == 0).map(|(id, _)| id).find(is_it).unwrap_or(0)
    }

    fn named(&self, name: &str) -> Value {
        match name.strip_prefix('*') {
            Some(name) => json!({ "kind": "pointer", "subtype": self.named(name) }),
            None => json!({ "kind": if self.btf.record(name).is_ok() { "struct" } else { "base" }, "name": name }),
        }
    }

    fn of(&self, id: TypeId, depth: usize) -> Value {
        let (id, Type { kind, .. }) = self.btf.resolve(if depth < MAX_NESTING { id } else { 0 });
        let named = |kind| json!({ "kind": kind, "name": self.names[id as usize] });
        match kind {
            Kind::Integer { .. } | Kind::Float { .. } => named("base"),
            Kind::Pointer(to) => json!({ "kind": "pointer", "subtype": self.of(*to, depth + 1) }),
            Kind::Array { of, count } => array(self.of(*of, depth + 1), (*count).into()),
            Kind::Record(record) => named(if record.is_union { "union" } else { "struct" }),
            Kind::Enum { .. } => named("enum"),
            Kind::Function => json!({ "kind": "function" }),
            Kind::Void | Kind::Forward | Kind::Alias(_) => self.named("void"),
        }
    }

    fn field(&self, Field { of, bit_offset, bits }: Field) -> Value {
        if bits == 0 {
            return json!({ "offset": bit_offset / 8, "type": self.of(of, 0) });
        }
        // It counts bits within an integer of the field's own type.
        let size = self.btf.size(of).clamp(1, 8);
        let offset = bit_offset / 8 / size * size;
        let bits = json!({ "kind": "bitfield", "bit_position": bit_offset - 8 * offset, "bit_length": bits, "type": self.of(of, 0) });
        json!({ "offset": offset, "type": bits })
    }

    fn record(&self, record: &Record) -> Value {
        let fields =
            Map::from_iter(self.btf.fields(record).into_iter().map(|(name, it)| (name.into(), self.field(it))));
        json!({ "kind": if record.is_union { "union" } else { "struct" }, "size": record.size, "fields": fields })
    }

    fn tables(&self) -> Value {
        let (mut bases, mut records, mut enums) = (Map::new(), Map::new(), Map::new());
        bases.extend([("void".into(), base(0, "void", false)), ("pointer".into(), base(8, "int", false))]);
        for ((_, Type { kind, .. }), name) in self.btf.types().zip(self.names.iter().cloned()) {
            match kind {
                Kind::Integer { size, is_bool: true, .. } => bases.insert(name, base(*size, "bool", false)),
                Kind::Integer { size: 1, is_signed, .. } => bases.insert(name, base(1, "char", *is_signed)),
                Kind::Integer { size, is_signed, .. } => bases.insert(name, base(*size, "int", *is_signed)),
                Kind::Float { size } => bases.insert(name, base(*size, "float", true)),
                Kind::Record(record) => records.insert(name, self.record(record)),
                Kind::Enum { size, is_signed, values } => {
                    let integer = format!("{}{}", if *is_signed { 's' } else { 'u' }, 8 * u64::from(*size));
                    bases.insert(integer.clone(), base(*size, "int", *is_signed));
                    let constants = values.iter().map(|(name, value)| (self.btf.name(*name).into(), (*value).into()));
                    enums.insert(name, json!({ "size": size, "base": integer, "constants": Map::from_iter(constants) }))
                }
                _ => None,
            };
        }
        Value::from_iter([("base_types", bases), ("user_types", records), ("enums", enums)])
    }
}
