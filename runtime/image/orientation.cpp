#include "runtime/image/orientation.h"

#include <libexif/exif-data.h>

#include <memory>
#include <new>
#include <string>

namespace ix {
namespace {

constexpr size_t kMaxExifBytes = 65535;  // all that JPEG can hold, and that libexif reads

// From 1 to 8, or 0 if there is none.
unsigned orientation_tag(std::string_view exif) {
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  if (exif.empty()) return 0;
  const std::string prefixed = std::string(kExifPrefix).append(exif.substr(0, kMaxExifBytes));
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // which adds and removes tags
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(prefixed.data()), prefixed.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (!entry || !entry->data) return 0;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) return exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) return exif_get_long(entry->data, order);
  return 0;
}

}  // namespace

Orientation orientation_in(std::string_view exif) {
  const unsigned tag = orientation_tag(exif);
  return {.reverses_rows = tag == 2 || tag == 3 || tag == 7 || tag == 8,
          .reverses_columns = tag == 3 || tag == 4 || tag == 6 || tag == 7,
          .transposes = tag >= 5 && tag <= 8};
}

}  // namespace ix
