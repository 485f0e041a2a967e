// The default calibration text: a short sample of each kind of text that models are commonly asked for.
#pragma once

#include <string_view>

namespace ix {

inline constexpr std::string_view kCalibrationText =
    R"text(The first lighthouse on the northern cape was a wooden tower with a coal fire on top, and it burned down within six winters. Its successor, finished in 1841, was built of granite blocks that were cut on the mainland, numbered, and shipped out whenever the sea allowed. Each block was dovetailed into its neighbours, so that the lower courses behave as a single stone. The work took four summers and cost the lives of three masons. Three keepers lived there in rotation until the light was automated, and their logbooks, now held by the county archive, are among the longest unbroken weather records in the region. Historians have used them to date shipwrecks, and biologists to trace the decline of the herring, which the keepers noted because they fished for their own table. The original lens weighed more than two tonnes and floated on a bath of mercury, so that a child could turn it with one finger. It was replaced by a small electric lamp, and can be seen in the harbour museum, where it is lit once a year on the anniversary of the great storm.

User: My sourdough keeps coming out dense and gummy. The starter doubles in about six hours. What am I doing wrong?
Assistant: Your starter sounds healthy, so the likeliest cause is that the dough has not fermented long enough. Try these, in order:
1. **Judge the rise by volume, not by the clock.** In a cool kitchen it can take ten hours for the dough to grow by half.
2. **Bake it longer.** The centre should reach about 96 °C (205 °F).
3. **Let it cool** for two hours before you cut it, because the crumb is still setting.
User: Thanks! Can I use whole wheat flour instead?
Assistant: Yes. Start by replacing a third of the white flour, and add a little more water, since bran soaks it up.

```python
from collections import defaultdict

def shortest_paths(edges: list[tuple[str, str, float]], start: str) -> dict[str, float]:
    """Return the distance from start to every node that can be reached."""
    graph = defaultdict(list)
    for source, target, length in edges:
        if length < 0:
            raise ValueError(f"negative edge: {source} -> {target}")
        graph[source].append((target, length))
    distances = {start: 0.0}
    queue = [(0.0, start)]
    while queue:
        distance, node = heapq.heappop(queue)
        for neighbour, length in graph[node]:
            if distance + length < distances.get(neighbour, float("inf")):
                distances[neighbour] = distance + length
                heapq.heappush(queue, (distance + length, neighbour))
    return distances
```

When a muscle cell contracts, calcium ions flood out of an internal store and bind to a protein that lies along the thin filaments. This uncovers sites where the heads of myosin can attach. Each head then bends, pulling the filament a few nanometres, lets go when a molecule of ATP arrives, and reaches forward again. Because thousands of heads work out of step, the pull is smooth. Relaxing also costs energy, since the calcium must be pumped back against its gradient, and this is why muscles stiffen after death. Doctors measure one of the proteins involved, troponin, in the blood of patients with chest pain: it leaks only from damaged heart cells, so a rising level over several hours points to a heart attack even when the electrocardiogram looks normal.

Marta had not meant to stay past the last ferry. She stood on the empty pier with her shoes in her hand and watched its lights shrink.
"There's another at six," said the man in the ticket booth, without looking up. "Or you could swim."
"Is there a hotel?"
"There was." He turned a page of his newspaper. "My sister has a room over the bakery. It's warm, but they start the ovens at three, and she'll want to know all your business."
She laughed, for the first time that week, and it surprised them both. Behind the town the hills had gone from green to black. Somewhere a dog barked twice and thought better of it. She had told nobody where she was going, and her phone, which she had been afraid to look at since Tuesday, had finally run out of charge.
"Which way is the bakery?" she asked.

Problem. A tank holds 240 litres. One pipe fills it in 12 minutes, and a drain empties it in 20 minutes. If both are open, how long does the empty tank take to fill?
Solution. The pipe adds 240 / 12 = 20 litres a minute, and the drain removes 240 / 20 = 12. The net rate is 20 - 12 = 8 litres a minute, so the answer is 240 / 8 = 30 minutes.
Theorem. For every integer $n \ge 1$, $\sum_{k=1}^{n} (2k - 1) = n^2$.
Proof. For $n = 1$ both sides equal 1. Suppose that the claim holds for $n$. Then the sum up to $n + 1$ is $n^2 + (2n + 1) = (n + 1)^2$, which completes the induction. It follows that the derivative of $f(x) = x^2$ at an integer lies between two consecutive odd numbers.

Le marché du samedi s'installe dès cinq heures sur la place de l'église. On y trouve des fromages de chèvre, du miel et les premières fraises de la saison, mais il faut arriver tôt.
Die Stadt will bis zum nächsten Sommer zwei neue Radwege bauen. Viele Anwohner begrüßen den Plan, während einige Händler befürchten, dass ihnen Parkplätze verloren gehen.
Mi abuela aprendió a leer a los cuarenta años, y desde entonces no pasó un solo día sin abrir un libro. Decía que tenía mucho tiempo que recuperar.
这座城市的图书馆每天早上八点开门，周末常常坐满了准备考试的学生。如果你想借书，需要先办理一张读者卡。
Зимой река замерзает, и жители деревни ходят на другой берег пешком.
明日の会議は午後三時からです。資料は前日までに送ってください。

The central bank left its main interest rate unchanged at 3.75% on Thursday, but signalled that a cut was possible before the end of the year. Inflation fell to 2.4% in March from 2.9% a month earlier, helped by cheaper energy, while unemployment rose slightly. "We are not yet ready to declare victory," the governor told reporters. Shares in housebuilders climbed after the announcement, and the currency slipped against the dollar. Opposition parties accused the government of having done too little for tenants, whose rents have grown faster than wages for five years. A spokeswoman for the finance ministry said that a bill would be put before parliament in the autumn. In sport, the home side came from two goals down to win 3-2, and will meet last season's champions in the semi-final on 14 May.

```javascript
export async function loadOrders(customerId, { signal } = {}) {
  const response = await fetch(`/api/customers/${customerId}/orders?limit=50`, { signal });
  if (!response.ok) throw new Error(`Request failed with status ${response.status}`);
  const { orders } = await response.json();
  return orders.filter((order) => order.total > 0).map(({ id, total }) => ({ id, total }));
}
```
{"name": "get_weather", "arguments": {"city": "Lisbon", "days": 3, "units": "metric", "alerts": true}}
SELECT c.name, COUNT(*) AS orders FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY c.name ORDER BY orders DESC LIMIT 10;
$ tar -czf backup.tar.gz ./data && ls -lh backup.tar.gz

Elena Varga (born 9 February 1962) is a composer and conductor, best known for her three operas and for the score of the film The Salt Road. The daughter of a railway engineer, she studied the cello before turning to composition at the age of nineteen. Her early works were poorly received; one critic described her first symphony as "a long apology". She moved abroad in 1989 and taught at several universities. Her second opera, which tells the story of a village flooded to make a reservoir, ran for two seasons and won the national prize for music in 2004. The album of the production reached number twelve in the classical chart. In later interviews she said that the subject had been suggested by her own childhood, although the village in question was never in fact destroyed.

The tenant shall pay the rent monthly in advance, on or before the first day of each month. Either party may terminate this agreement by giving not less than two months' written notice. The landlord is not liable for any loss or damage to the tenant's property, except where it is caused by the landlord's negligence. If any provision of this agreement is held to be invalid, the remaining provisions shall continue in full force.
Dear Mr Okafor, thank you for your message of 3 June. I am sorry that the parcel arrived damaged. We have sent a replacement today, and you do not need to return the original. Kind regards, Customer Services.
Review: Two stars. The headphones sound great but the battery barely lasts four hours, and the left one stopped charging after a month. Wouldn't buy again. Sentiment: negative.

User: Summarize the difference between a process and a thread, and tell me which to use.
Assistant: A process has its own memory, while the threads of one process share theirs.

| | Process | Thread |
|---|---|---|
| Cost of starting | Higher | Lower |
| Sharing data | Pipes, sockets or files | Directly, with locks |
| A crash affects | Only itself | The whole process |

Use threads when the tasks share a lot of data, and processes when they must be isolated. Let me check that against your case: you said that the workers run untrusted plugins, so one of them could crash or leak memory. That means processes are the safer choice, even though they take longer to start.

The siege lasted from October until the following April. The garrison of about 1,200 men, commanded by the duke's younger brother, held the bridge and the upper town, while the attacking army camped on the far bank and lost more soldiers to fever than to fighting. Two assaults were repulsed in November. After the river froze, a third succeeded in taking the lower walls, but the defenders set fire to the granaries as they withdrew. The treaty that ended the war gave the province to neither side, and the question was not settled for another sixty years. Philosophers of the period drew opposite lessons from the episode: some argued that a ruler's first duty is to keep his word, others that it is to keep his people alive, and that a promise made under threat binds nobody.

```c
static int read_header(FILE *file, struct header *out) {
    unsigned char bytes[16];
    if (fread(bytes, 1, sizeof bytes, file) != sizeof bytes) return -1;
    for (size_t i = 0; i < 4; i++) out->length |= (uint32_t)bytes[i] << (8 * i);
    return out->length > MAX_LENGTH ? -2 : 0;  /* refuse what cannot fit */
}
```
Hurricanes draw their energy from warm seawater. As moist air rises and its vapour condenses, heat is released, the pressure at the surface falls, and more air spirals inward. The storm of that September reached its peak with winds of 130 mph (210 km/h), turned to the north-east, and weakened rapidly after making landfall. About 40,000 homes lost power, and the damage to crops was estimated at $85 million. The species most affected was a small ground-nesting bird, found on only two islands, whose population took a decade to recover.
)text";

}  // namespace ix
