#include "file_kinds.hpp"

namespace tegula::cli {

std::string_view foreign_kind(std::string_view first_bytes) {
  using namespace std::string_view_literals;
  const auto has = [&](std::string_view text, std::size_t at = 0) {
    return at <= first_bytes.size() && first_bytes.substr(at).starts_with(text);
  };
  if (has("version https://git-lfs.")) return "a Git LFS pointer: fetch the real file with `git lfs pull`";
  if (has("<!DOCTYPE html") || has("<!doctype html") || has("<html")) return "a web page: download the raw file";
  // It starts with the length of its JSON, in 8 bytes.
  if (has("\0\0\0\0{"sv, 4)) return "a safetensors file: save one array with numpy.save";
  if (has("PK\3\4")) return "an archive, such as .npz or PyTorch's .pt: save one array with numpy.save";
  if (has("\x80\2") || has("\x80\3") || has("\x80\4") || has("\x80\5"))
    return "a Python pickle: save one array with numpy.save";
  if (has("GIF87a") || has("GIF89a")) return "a GIF image: convert it to JPEG or PNG";
  if (has("RIFF") && has("WEBP", 8)) return "a WebP image: convert it to JPEG or PNG";
  if (has("ftyphei", 4) || has("ftypmif1", 4)) return "a HEIC image: convert it to JPEG or PNG";
  if (has("ftypavif", 4)) return "an AVIF image: convert it to JPEG or PNG";
  if (has("II*\0"sv) || has("MM\0*"sv)) return "a TIFF image: convert it to JPEG or PNG";
  if (has("BM") && has("\0\0\0\0"sv, 6)) return "a BMP image: convert it to JPEG or PNG";
  return {};
}

}  // namespace tegula::cli
