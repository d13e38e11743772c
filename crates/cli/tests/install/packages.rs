//! CMake, pkg-config and `make install`.

use std::process::Command;
use std::time::Duration;

use oxshmem_testing::paths::checkout;
use oxshmem_testing::run_within;
use rstest::rstest;

use crate::site::{GREETINGS, Site, site};

const CMAKE: &str = "cmake -S project -B built -DCMAKE_PREFIX_PATH=$PREFIX";

#[rstest]
#[case::a_plain_compiler_and_no_rocm("-DCMAKE_DISABLE_FIND_PACKAGE_hip_of_rocm=ON")]
#[case::the_wrapper("-DCMAKE_CXX_COMPILER=oshc++ -DCMAKE_CXX_FLAGS=-DCHEVRONS")]
#[ignore = "needs CMake: make test-ci"]
fn ci_a_cmake_project_of_two_files_builds_and_runs(site: Site, #[case] options: &str) {
    site.run(&format!("{CMAKE} {options}; cmake --build built"));
    assert_eq!(site.run("oshrun -np 3 built/greetings"), GREETINGS);
    let rebuilt = site.run("touch project/greet.hpp; cmake --build built");
    assert!(rebuilt.contains("greet.hip"), "a change to a header is not noticed: {rebuilt}");
}

#[rstest]
#[ignore = "needs CMake: make test-ci"]
fn ci_cmake_refuses_a_version_that_is_not_installed(site: Site) {
    let (_, why) =
        site.fail(&format!("sed -i 's/oxshmem 0.1/oxshmem 0.2/' project/CMakeLists.txt; {CMAKE}"));
    assert!(why.contains(r#"requested version "0.2""#), "{why}");
}

#[rstest]
#[ignore = "needs pkg-config: make test-ci"]
fn ci_pkg_config_links_the_shared_library_and_the_static_one(site: Site) {
    let build = "export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig
        c++ -c -x c++ project/greet.hip project/main.cpp $(pkg-config --cflags rocshmem)
        c++ greet.o main.o -o shared $(pkg-config --libs rocshmem)
        oshrun -n 3 ./shared
        rm $PREFIX/lib/liboxshmem.so
        c++ greet.o main.o -o static $(pkg-config --static --libs oxshmem)
        oshrun -n 3 ./static";
    assert_eq!(site.run(build), GREETINGS.repeat(2));
}

#[rstest]
#[case::cuda(
    "OXSHMEM_DEVICE=cuda",
    "-DCMAKE_CXX_COMPILER=oshc++ -DCMAKE_CXX_FLAGS=--offload-arch=sm_90"
)]
#[case::hip("", "-DCMAKE_CXX_COMPILER=hipcc -DCMAKE_CXX_FLAGS=--offload-arch=gfx90a")]
#[ignore = "needs nvcc and hipcc: make test-vendors"]
fn vendor_compilers_build_the_cmake_project(
    site: Site,
    #[case] setting: &str,
    #[case] options: &str,
) {
    site.run(&format!("{setting} {CMAKE} {options}; {setting} cmake --build built"));
    assert!(site.run("objdump -h built/greetings").contains("_fatbin"));
}

#[rstest]
fn link_lines_may_name_rocshmem_and_rocm(site: Site) {
    site.run("oshc++ -D__HIP_PLATFORM_AMD__=1 -mllvm -amdgpu-early-inline-all=true -c project/greet.hip project/main.cpp");
    for link in [
        "oshc++ -fgpu-rdc --hip-link greet.o main.o $PREFIX/lib/librocshmem.a -lamdhip64 -lhsa-runtime64",
        "oshc++ greet.o main.o -l rocshmem -l:librocshmem.a /absent/libamdhip64.so.6",
        "c++ greet.o main.o -L$PREFIX/lib -Wl,-rpath,$PREFIX/lib -lrocshmem",
    ] {
        assert_eq!(site.run(&format!("{link}; oshrun -n 3 ./a.out")), GREETINGS);
    }
}

/// An archive has no list of the libraries that it needs.
#[rstest]
#[ignore = "needs hipcc: make test-vendors"]
fn vendor_hipcc_links_rocshmems_archive_as_its_manual_says(site: Site) {
    let hipcc = "hipcc --offload-arch=gfx90a -fgpu-rdc";
    let needed = "$(grep -o -- '-l:[^ ]*' $PREFIX/lib/pkgconfig/oxshmem.pc || true)";
    site.run(&format!("{hipcc} -std=c++17 -I$PREFIX/include -c ring.hip"));
    site.run(&format!("{hipcc} --hip-link ring.o $PREFIX/lib/librocshmem.a {needed} -lamdhip64"));
    assert!(!site.run("objdump -p a.out").contains("liboxshmem"));
}

#[test]
#[ignore = "builds for release: make test-install"]
fn make_install_gives_a_folder_that_works() {
    let site = Site::new(|prefix| {
        let mut make = Command::new("make");
        make.current_dir(checkout()).args(["install", "FEATURES=hip"]).env("PREFIX", prefix);
        run_within(Duration::from_secs(3600), &mut make).expect(0, &[]);
    });
    let info = site.run("oxshmem info");
    assert!(info.contains("  hip ") && !info.contains("the hip device is not built"), "{info}");
    assert_eq!(site.run("oshc++ project/*.hip project/*.cpp; oshrun -n 3 ./a.out"), GREETINGS);
}
