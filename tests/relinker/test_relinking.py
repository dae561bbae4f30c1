"""Converted ELF files, judged by the real loader, outside conda's Python."""

import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from support import elf
from support.packages import convert, convert_all
from support.running import repack
from support.wheels import PURE, cuda_wheel, make_wheel

# Names that no machine has, so that a system CUDA cannot stand in.
CUBLAS, CUDNN = "libcublas.so.12", "libcudnn.so.9"
TO_PREFIX = "$ORIGIN/../../.."
FROM_PIP = "$ORIGIN/../nvidia/cublas/lib"
REQUIRES = ["nvidia-cublas-cu12"]


@pytest.fixture
def installed(tmp_path):
    """Lays a package out beside stand-ins that answer 42, and gives its `core.so`."""

    def install(package, *sonames, **options):
        libraries = {each: elf.provider(each, **options) for each in sonames or [CUBLAS]}
        return package.lay_out(tmp_path / "env", libraries) / "demo/core.so"

    return install


@pytest.fixture
def decoy(tmp_path):
    (folder := tmp_path / "decoy").mkdir()
    (folder / CUBLAS).write_bytes(elf.provider(CUBLAS, 13))
    return folder


def core(wheels, content, files=(), **options):
    return make_wheel(wheels, files={"demo/core.so": content, **dict(files)}, **options)


def rules(tmp_path, text, project="demo"):
    (tmp_path / "rules.toml").write_text(f'project = "{project}"\n{text}\nreason = "a test"\n')
    return "--manifest", tmp_path / "rules.toml"


def test_the_prefix_is_found_only_after_conversion(wheels, installed):
    wheel = cuda_wheel(wheels)
    path = installed(convert(wheel))
    assert elf.ask(path) == 42
    path.write_bytes(zipfile.ZipFile(wheel).read("demo/core.so"))
    assert elf.ask(path) != 42


@pytest.mark.parametrize(
    "make", [lambda **o: elf.user(elf.provider(CUBLAS), **o), lambda **o: elf.opener(CUBLAS, **o)]
)
@pytest.mark.parametrize("runpath", [False, True])
def test_the_prefix_wins_over_the_library_path_and_over_pip(
    wheels, installed, decoy, make, runpath
):
    path = installed(
        convert(core(wheels, make(search=FROM_PIP, runpath=runpath), requires=REQUIRES))
    )
    (stray := path.parents[1] / "nvidia/cublas/lib").mkdir(parents=True)
    (stray / CUBLAS).write_bytes(elf.provider(CUBLAS, 7))
    assert elf.ask(path, LD_LIBRARY_PATH=str(decoy)) == 42
    assert elf.dynamic(path)["RPATH"] == [TO_PREFIX] and "RUNPATH" not in elf.dynamic(path)


@pytest.mark.parametrize(
    "search",
    [
        None,
        "/usr/local/cuda/lib64",
        ":.:lib",
        "${ORIGIN}/../nvidia/cublas/lib",
        "$ORIGIN/../../../../../outside",
    ],
)
def test_entries_that_lead_elsewhere_go(wheels, installed, search):
    path = installed(convert(core(wheels, elf.user(elf.provider(CUBLAS), search=search))))
    assert (elf.dynamic(path)["RPATH"], elf.ask(path)) == ([TO_PREFIX], 42)


def test_a_sibling_is_still_found_first(wheels, installed):
    helper = elf.provider("libhelper.so", 5)
    content = elf.library(
        source="int answer(void); int ask(void) { return answer(); }",
        needs=(helper, CUBLAS),
        search=f"{FROM_PIP}:${{ORIGIN}}/../demo.libs",
    )
    path = installed(
        convert(core(wheels, content, {"demo.libs/libhelper.so": helper})), CUBLAS, "libhelper.so"
    )
    assert elf.dynamic(path)["RPATH"] == [f"$ORIGIN/../demo.libs:{TO_PREFIX}"]
    assert elf.ask(path) == 5


def test_large_segment_alignment_survives_a_longer_search_path(wheels, installed):
    content = elf.user(elf.provider(CUBLAS), flags=("-Wl,-z,max-page-size=0x200000",))
    path = installed(convert(core(wheels, content)))
    with path.open("rb") as file:
        loads = list(ELFFile(file).iter_segments("PT_LOAD"))
    assert max(each["p_align"] for each in loads) == 0x200000
    assert all((each["p_vaddr"] - each["p_offset"]) % each["p_align"] == 0 for each in loads)
    assert elf.ask(path) == 42


def test_runpath_hides_pythons_path_so_the_cxx_runtime_needs_relinking(wheels, installed):
    runtime = elf.provider("libstdc++.so.6")
    roomy = convert(
        core(wheels, elf.user(runtime, search="/home/builder/_solib/leftover", runpath=True))
    )
    assert elf.ask(installed(roomy, "libstdc++.so.6")) == 42
    tight = convert(core(wheels, elf.user(runtime, search="$ORIGIN", runpath=True)))
    assert elf.dynamic(tight.site / "demo/core.so") == {
        "NEEDED": ["libstdc++.so.6"],
        "RPATH": ["$ORIGIN"],
    }


def test_a_package_for_any_python_reaches_the_prefix_too(wheels, installed):
    wheel = cuda_wheel(wheels, tag=PURE)
    package = convert(wheel)
    assert package.index["subdir"] != "noarch"
    assert elf.ask(installed(package)) == 42


def test_needed_libraries_alone_give_the_pins(wheels):
    package = convert(core(wheels, elf.library(needs=(CUBLAS, CUDNN, "libcuda.so.1", "libz.so.1"))))
    assert {"libcublas", "libcudnn >=9,<10a0", "libzlib", "cuda-version >=12,<13a0"} <= set(
        package.depends
    )


def test_a_library_that_nothing_provides_is_a_note_until_a_rule_says(wheels, tmp_path, installed):
    wheel = core(wheels, elf.user(elf.provider("libodd.so.3")))
    assert "nothing provides libodd.so.3 for demo/core.so" in repack(wheel, "-o", "plain").err
    provided = convert(
        wheel, *rules(tmp_path, '[[provide]]\nlibraries = "libodd.so.*"\npackage = "odd >=3"')
    )
    assert provided.pin("odd") == "odd >=3" and elf.ask(installed(provided, "libodd.so.3")) == 42
    assert not convert(wheel, *rules(tmp_path, '[[optional]]\nlibraries = "libodd.so.3"')).pin(
        "odd"
    )


def test_an_optional_cuda_library_gets_no_pin_but_is_found_if_installed(
    wheels, tmp_path, installed
):
    wheel = core(wheels, elf.user(elf.provider(CUDNN)), requires=REQUIRES)
    package = convert(wheel, *rules(tmp_path, '[[optional]]\nlibraries = "libcudnn.so.*"'))
    assert not any("cudnn" in pin for pin in package.depends + package.constrains)
    assert elf.ask(installed(package, CUDNN)) == 42


def test_plan_reports_a_library_that_only_a_string_names_and_its_line_works(
    wheels, tmp_path, installed
):
    wheel = core(wheels, elf.opener(CUBLAS))
    (planned,) = repack("plan", wheel, "--json").json["packages"]
    (suggestion,) = planned["suggestions"]
    (tmp_path / "rules.toml").write_text(f'project = "demo"\n{suggestion}')
    options = ("--manifest", "rules.toml", "--cuda", "12")
    package = convert(wheel, *options)
    assert package.pin("libcublas") and elf.ask(installed(package)) == 42
    assert repack("plan", wheel, *options, "--json").json["packages"][0]["suggestions"] == []


def test_variants_for_other_majors_may_stay_unresolved(wheels):
    files = {
        f"demo/cuda{major}.so": elf.library(needs=(f"libcudart.so.{major}",)) for major in (12, 13)
    }
    wheel = make_wheel(wheels, files=files)
    package = convert(wheel, "--cuda", "13")
    assert package.pin("cuda-version") == "cuda-version >=13,<14a0"
    assert package.info("about")["extra"]["repack"]["optional"] == ["libcudart.so.12"]


def bundling(wheels, filename, soname, **options):
    copy = elf.provider(soname, 1, symbol_version="libcublas.so.12")
    content = elf.user(copy, search="$ORIGIN/../demo.libs")
    files = {f"demo.libs/{filename}": copy, "demo.libs/libgomp-a34b3233.so.1": elf.library()}
    return core(wheels, content, files, **options)


@pytest.mark.parametrize(
    ("filename", "soname"),
    [
        ("libcublas.so.12.4.5.8", "libcublas.so.12"),
        ("libcublas-463fd6d5.so.12.4.5.8", "libcublas-463fd6d5.so.12.4.5.8"),
        ("libcublas.41118559.so.12.4.5.8", "libcublas.41118559.so.12.4.5.8"),
    ],
)
def test_a_bundled_library_gives_way_to_the_conda_package(wheels, installed, filename, soname):
    package = convert(bundling(wheels, filename, soname))
    assert package.pin("libcublas") == "libcublas >=12.4.5.8"
    assert [each.name for each in (package.site / "demo.libs").iterdir()] == [
        "libgomp-a34b3233.so.1"
    ]
    path = installed(package, symbol_version="libcublas.so.12")
    assert (elf.dynamic(path)["NEEDED"], elf.ask(path)) == ([CUBLAS], 42)


def test_keep_bundled_is_a_variant_that_keeps_the_copy(wheels, installed):
    name = "libcublas-463fd6d5.so.12.4.5.8"
    package = convert(bundling(wheels, name, name), "--keep-bundled")
    assert "_bundled_" in package.index["build"] and not package.pin("libcublas")
    assert elf.ask(installed(package)) == 1


@pytest.mark.parametrize(
    ("name", "why"), [("libcublas.so.10", "lacks its soname"), (CUBLAS, "its version is unknown")]
)
def test_a_copy_that_cannot_be_replaced_stays_with_a_note(wheels, installed, name, why):
    wheel = bundling(wheels, name, name)
    assert f"kept demo.libs/{name}: " in (said := repack(wheel).err) and why in said
    assert elf.ask(installed(convert(wheel))) == 1


def test_a_rule_gives_the_version_of_a_copy(wheels, tmp_path):
    rule = rules(tmp_path, '[[bundled]]\nlibraries = "nvidia-cublas"\nat-least = "12.3"')
    assert convert(bundling(wheels, CUBLAS, CUBLAS), *rule).pin("libcublas") == "libcublas >=12.3"


def test_an_extension_finds_the_libraries_of_its_companion(wheels, index, tmp_path):
    engine = elf.provider("libengine.so", 9)
    make_wheel(wheels, "engine", "2.0", files={"engine/lib/libengine.so": engine})
    make_wheel(wheels, "engine", "3.0")
    core(wheels, elf.user(engine), requires=["engine==2.0"])
    export = '[[export]]\nlibraries = "libengine.so"\nfolder = "engine/lib"\nreason = "a test"'
    (tmp_path / "engine.toml").write_text(f'project = "engine"\n{export}')
    companion = rules(tmp_path, '[[companion]]\nname = "engine"')
    packages = convert_all("demo", "--manifest", "engine.toml", *companion)
    assert list(packages) == ["engine", "demo"]
    assert packages["demo"].pin("engine") == "engine ==2.0 *repack_*"
    sites = [each.lay_out(tmp_path / "env") for each in packages.values()]
    assert elf.ask(sites[0] / "demo/core.so") == 9


def test_a_kept_cuda_library_wins_over_ld_library_path(wheels, tmp_path):
    own, other = (elf.provider("libcublas.so.10", value) for value in (1, 2))
    files = {
        "demo/libcublas.so.10": own,
        "demo/a.so": elf.user(own, search="$ORIGIN", runpath=True),
    }
    (tmp_path / "libcublas.so.10").write_bytes(other)
    site = convert(make_wheel(wheels, files=files)).site
    assert elf.ask(site / "demo/a.so", LD_LIBRARY_PATH=str(tmp_path)) == 1


def test_many_files_that_lack_libraries_share_one_note(wheels):
    files = {f"demo/{name}.so": elf.library(needs=(f"lib{name}.so.1",)) for name in "qwxy"}
    said = repack(make_wheel(wheels, files=files)).err
    assert said.count("nothing provides") == 1
    assert "libq.so.1, libw.so.1, libx.so.1, liby.so.1 for 4 of its files" in said
