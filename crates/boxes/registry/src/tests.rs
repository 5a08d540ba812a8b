use std::time::{Duration, UNIX_EPOCH};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::hive::{Key, Nature};
use crate::name::Name;
use crate::*;

fn hive(body: &str) -> Hive {
    Hive::parse(format!("{HEADER}\n{body}").as_bytes()).unwrap()
}

/// Each edit's path, after its sign and a `!` for a conflict.
fn listed(base: &Hive, host: &Hive, boxed: &Hive) -> Vec<String> {
    let line = |edit: &Edit| {
        let sign = match edit.presence() {
            (false, _) => "+",
            (_, false) => "-",
            _ => "~",
        };
        format!("{sign}{}{}", if edit.is_conflict { "!" } else { "" }, edit.path())
    };
    edits(Root::User, base, host, boxed).unwrap().iter().map(line).collect()
}

#[test]
fn only_the_boxs_edits_are_listed_and_conflicts_go_by_value() {
    let base = hive("[A] 1\n\"box\"=\"0\"\n\"host\"=\"0\"\n\"both\"=\"0\"\n\"alike\"=\"0\"\n[Gone]\n@=\"0\"");
    let host = hive("[A] 2\n\"box\"=\"0\"\n\"host\"=\"1\"\n\"both\"=\"1\"\n\"alike\"=\"1\"\n[Gone]\n@=\"0\"\n[H]");
    let boxed = hive("[a] 3\n\"box\"=\"2\"\n\"HOST\"=\"0\"\n\"both\"=\"2\"\n\"alike\"=\"1\"\n[B]");
    let expected = [r"~!HKCU\a\both", r"~HKCU\a\box", r"+HKCU\B\", r"-HKCU\Gone\", r"-HKCU\Gone\(Default)"];
    assert_eq!(listed(&base, &host, &boxed), expected);
}

#[test]
fn without_a_base_the_times_of_keys_tell_who_changed_them() {
    let host = hive(
        "[Box] 1\n@=\"0\"\n[Host] 999\n@=\"1\"\n[Both] 999\n@=\"1\"\n\"h\"=\"1\"\n[Old\\\\A] 1\n[H\\\\New] 999\n[Unsaved] 490",
    );
    let boxed = hive("[Box] 999\n@=\"2\"\n[Host] 1\n@=\"0\"\n[Both] 999\n@=\"2\"\n[B\\\\New] 999");
    let expected = [
        r"+HKCU\B\",
        r"+HKCU\B\New\",
        r"~!HKCU\Both\(Default)",
        r"-!HKCU\Both\h",
        r"~HKCU\Box\(Default)",
        r"-HKCU\Old\",
        r"-HKCU\Old\A\",
    ];
    assert_eq!(
        listed(&Hive::infer_base(&host, &boxed, UNIX_EPOCH + Duration::from_secs(500)), &host, &boxed),
        expected
    );
}

#[test]
fn a_deleted_key_stays_while_the_host_has_put_something_in_it() {
    let (base, mut host) = (hive("[A]\n\"old\"=\"\""), hive("[A]\n\"old\"=\"\"\n\"new\"=\"\""));
    host.apply(edits(Root::User, &base, &host, &hive("")).unwrap().iter(), Time(0));
    assert_eq!(listed(&hive(""), &hive(""), &host), [r"+HKCU\A\", r"+HKCU\A\new"]);
}

#[test]
fn a_path_selects_a_value_or_all_in_a_key() {
    let all = edits(Root::User, &hive(""), &hive(""), &hive("[É]\n\"a\"=\"\"\n\"a\\\\b\"=\"\"\n[Éx]")).unwrap();
    let count = |path| all.iter().filter(|edit| Selector::new(path).unwrap().selects(edit)).count();
    assert_eq!(
        [r"hkcu", r"HKEY_CURRENT_USER\é", r"HKCU\É\", r"HKCU\É\A", r"HKCU\É\a\b", "HKLM"].map(count),
        [4, 3, 3, 1, 1, 0]
    );
    assert!(Selector::new("HKCUP").is_none());
}

#[test]
fn risks_are_found_in_any_case_and_view_and_through_links() {
    let is_risky = |body: &str| {
        let boxed = hive(&format!("{}\n\"v\"=\"\"", body.replace('/', r"\\")));
        edits(Root::Machine, &hive(""), &hive(""), &boxed).unwrap().last().unwrap().risk().is_some()
    };
    assert!(is_risky("[SOFTWARE/Wow6432Node/Microsoft/Windows/CurrentVersion/RunOnce]"));
    assert!(is_risky("[System/ControlSet001/Services/Evil]") && is_risky("[Software/Classes/.txt]"));
    assert!(is_risky("[Software/Classes/exefile/shell/open/command]") && is_risky("[Harmless]\n#link\n[Harmless/A]"));
    assert!(
        !is_risky("[Software/Example/Run]") && !is_risky("[Software/Microsoft/Windows/CurrentVersion/Uninstall/A]")
    );
}

#[test]
fn what_is_not_understood_is_refused_by_line() {
    let deep = format!("[{}a]", r"a\\".repeat(512));
    for line in
        ["junk", "\"a\"=\"b", "@=hex:1,zz", "@=hex:01,\\", "@=odd:1", "#what", "[a] x", r"[a\\\\b]", "[é]", &deep]
    {
        let refused = Hive::parse(format!("{HEADER}\n[É]\n{line}").as_bytes());
        assert!(matches!(refused, Err(Unreadable::Line(3, _))), "{line}: {refused:?}");
    }
    assert_eq!(hive("\r\n[A] 1\r\n  @ = hex:01, 02,\\\r\n 03 \r\n; note"), hive("[A] 1\n@=hex:1,2,3"));
}

fn any_hive() -> impl Strategy<Value = Hive> {
    const UNITS: &[u16] = &[0, 1, 10, 0x1f, 0x20, 0x22, 0x37, 0x5b, 0x5d, 0x61, 0x78, 0x7f, 0xe9, 0x4e2d, 0xd800, 0x5c];
    let text = |units: &'static [u16], least| vec(prop::sample::select(units), least..3);
    let string = text(UNITS, 0).prop_map(|text| text.into_iter().chain([0]).flat_map(u16::to_le_bytes).collect());
    let value = (0..12_u32, prop_oneof![string, vec(any::<u8>(), 0..60)]).prop_map(|(kind, data)| Value { kind, data });
    let own = (btree_map(text(UNITS, 0).prop_map(Name), value, 0..3), text(UNITS, 0), any::<bool>());
    let leaf =
        own.prop_map(|(values, class, is_link)| Key { values, nature: Nature { class, is_link }, ..Key::default() });
    let tree = leaf.clone().prop_recursive(3, 20, 4, move |inner| {
        let subkeys = btree_map(text(&UNITS[..UNITS.len() - 1], 1).prop_map(Name), inner, 0..4);
        (leaf.clone(), subkeys).prop_map(|(key, subkeys)| Key { subkeys, ..key })
    });
    tree.prop_map(|top| Hive { preamble: HEADER.into(), top })
}

proptest! {
    #[test]
    fn a_hive_reads_back_as_it_was_written(hive in any_hive()) {
        let text = hive.to_string();
        prop_assert_eq!(Hive::parse(text.as_bytes()).unwrap().to_string(), text.clone());
        prop_assert_eq!(Hive::parse(text.as_bytes()), Ok(hive));
    }

    #[test]
    fn committing_every_edit_gives_the_boxs_hive_and_settles_the_base(mut base in any_hive(), boxed in any_hive()) {
        let mut host = base.clone();
        host.apply(edits(Root::User, &base, &base, &boxed).unwrap().iter(), Time(0));
        prop_assert!(listed(&host, &host, &boxed).is_empty());
        base.settle(&host, &boxed);
        prop_assert!(listed(&base, &hive(""), &boxed).is_empty());
    }

    #[test]
    fn damage_never_panics(hive in any_hive(), at: prop::sample::Index, junk in "[\\\\\"x0-9é\\[\\]():,\n]{0,4}") {
        let mut text = hive.to_string();
        text.insert_str(at.index(text.len()), &junk);
        let _ = Hive::parse(text.as_bytes());
    }
}
