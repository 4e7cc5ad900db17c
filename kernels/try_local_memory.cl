// Finds out whether a kernel may declare WORDS words of local memory. It numbers them all, and one
// work-item then reads back the one that `word` names.
kernel void TryLocalMemory(global uint* word) {
  local uint words[WORDS];
  for (uint i = get_local_id(0); i < WORDS; i += get_local_size(0)) words[i] = i + 1;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) *word = words[*word];
}
