//! rustc --edition 2021 chat.rs $(pkg-config --libs inference-x) && ./chat MODEL.gguf
use std::ffi::{c_char, c_void, CStr, CString};
use std::io::Write;
use std::process::ExitCode;
use std::ptr::{null, null_mut};

const IX_FAILED: i32 = -1;
const IX_TEXT: i32 = 0;
type OnPart = unsafe extern "C" fn(*mut c_void, i32, *const u8, usize);

extern "C" {
    fn ix_error() -> *const c_char;
    fn ix_load(path: *const c_char, options: *const c_char) -> *mut c_void;
    fn ix_unload(model: *mut c_void);
    fn ix_chat_start(model: *mut c_void, request: *const c_char) -> *mut c_void;
    fn ix_chat_run(chat: *mut c_void, milliseconds: i32, on_part: OnPart, user: *mut c_void) -> i32;
    fn ix_chat_free(chat: *mut c_void);
}

unsafe extern "C" fn print(_user: *mut c_void, kind: i32, text: *const u8, size: usize) {
    if kind == IX_TEXT {
        let mut out = std::io::stdout();
        let _ = out.write_all(std::slice::from_raw_parts(text, size));
        let _ = out.flush();
    }
}

fn main() -> ExitCode {
    let path = CString::new(std::env::args().nth(1).unwrap_or("model.gguf".into())).unwrap();
    let request = r#"{"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 100}"#;
    let request = CString::new(request).unwrap();
    unsafe {
        let model = ix_load(path.as_ptr(), null());
        let chat = if model.is_null() { null_mut() } else { ix_chat_start(model, request.as_ptr()) };
        if chat.is_null() || ix_chat_run(chat, -1, print, null_mut()) == IX_FAILED {
            eprintln!("error: {}", CStr::from_ptr(ix_error()).to_string_lossy());
            return ExitCode::FAILURE;
        }
        println!();
        ix_chat_free(chat);
        ix_unload(model);
    }
    ExitCode::SUCCESS
}
